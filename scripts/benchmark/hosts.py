"""Running programs on this host or on the far one."""

import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

# A signal does not pass through ssh, so a far program is ended when its input closes.
TETHER = (
    "exec 3<&0; {} & child=$!; (read -r _ <&3; kill $child) >/dev/null 2>&1 & "
    "wait $child; status=$?; kill $! 2>/dev/null; exit $status"
)


class Failure(Exception):
    """A program did not do its part; the argument says how."""


@dataclass
class Process:
    name: str
    popen: "subprocess.Popen[bytes]"
    log: IO[str]

    def output(self) -> str:
        with open(self.log.name, errors="replace") as log:
            return log.read().strip()

    def wait_until(self, condition: Callable[[], object], seconds: float = 30) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if self.popen.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{self.name} did not start: {self.output()}")
            time.sleep(0.01)

    def finish(self, seconds: float = 120) -> str:
        if self.popen.wait(seconds) != 0:
            raise Failure(f"{self.name} failed: {self.output()}")
        return self.output()

    def send(self, number: signal.Signals) -> None:
        """Only for a process of this host."""
        self.popen.send_signal(number)

    def stop(self) -> None:
        if self.popen.stdin:
            self.popen.stdin.close()
        else:
            self.send(signal.SIGTERM)
            self.send(signal.SIGCONT)
        try:
            self.popen.wait(10)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()


@dataclass
class Host:
    """Like ssh, `shell` takes a whole command line as its last argument. None is this host."""

    address: str = ""
    shell: str | None = None

    @contextmanager
    def start(self, *command: object, environment: Sequence[str] = ()) -> Iterator[Process]:
        words = [*(["env", *environment] if environment else []), *map(str, command)]
        if self.shell:
            words = [*shlex.split(self.shell), TETHER.format(shlex.join(words))]
        stdin = subprocess.PIPE if self.shell else subprocess.DEVNULL
        with tempfile.NamedTemporaryFile("w") as log:
            popen = subprocess.Popen(words, stdin=stdin, stdout=log, stderr=log)
            process = Process(shlex.join(map(str, command)), popen, log)
            try:
                yield process
            finally:
                process.stop()

    def run(self, *command: object, environment: Sequence[str] = (), seconds: float = 120) -> str:
        with self.start(*command, environment=environment) as process:
            return process.finish(seconds)

    def listens(self, port: int) -> bool:
        return "LISTEN" in self.run("ss", "-Hltn", f"sport = :{port}")

    def interface_to(self, other: "Host") -> str:
        route = self.run("ip", "route", "get", other.address).split()
        return route[route.index("dev") + 1]

    def write(self, path: str, text: str) -> None:
        self.run("sh", "-c", 'printf %s "$1" >"$2"', "sh", text, path)

    @contextmanager
    def folder(self) -> Iterator[str]:
        path = self.run("mktemp", "-d", "/tmp/efalnet-bench.XXXXXX").splitlines()[-1]
        try:
            yield path
        finally:
            self.run("rm", "-r", path)


def address_towards(remote: str) -> tuple[str, str]:
    """Our IPv4 address on the way to a host, and its own. No packet is sent to it."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((remote, 9))
        return probe.getsockname()[0], probe.getpeername()[0]
