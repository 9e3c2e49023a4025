"""Our side: an efalnetd that the rig starts, and efalnetctl."""

import json
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from common import expect, net_of, stop, wait_for
from kernel import Kernel

# The programs in Meson's build folder, and that folder's place in a guest.
SERVER, CLIENT = "efalnetd/efalnetd", "tools/efalnetctl/efalnetctl"
DEVICE_TESTS = "tests/unit/rdma/rc_test"
GUEST_BUILD = Path("/build")


class Daemon:
    kernel = None  # a Kernel, for the log, if it runs in a guest

    def __init__(self, build, config, folder, prefix=(), socket=None):
        self.folder = folder
        socket = "--socket", socket or folder / "socket"
        self._server = [*prefix, build / SERVER, "--config", config, *socket]
        self._client = [build / CLIENT, *socket]
        self._process = None

    @property
    def is_started(self):
        return self._process is not None

    def _spawn(self, command, output, log):
        with output.open("ab") as stdout, log.open("ab") as stderr:
            return subprocess.Popen(map(str, command), stdout=stdout, stderr=stderr)

    def start(self, forget=False):
        state = self.folder / "state"
        if forget:
            shutil.rmtree(state, ignore_errors=True)
        state.mkdir(exist_ok=True)
        log = self.folder / "efalnetd.log"
        self._process = self._spawn(["env", f"STATE_DIRECTORY={state}", *self._server], log, log)

        def answers():
            expect(self._process.poll() is None, f"efalnetd did not start; see {log}")
            return self.attempt("net", "show").returncode == 0

        wait_for("efalnetd to start", answers, 60)

    def stop(self):
        process, self._process = self._process, None
        if process:
            status = stop(process)
            expect(status == 0, f"efalnetd ended with status {status}")

    def halt(self):
        """Stop it, and its guest if it has one."""
        self.stop()

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process = None

    def attempt(self, *arguments, data=b""):
        command = [*self._client, *map(str, arguments)]
        return subprocess.run(command, input=data, capture_output=True, timeout=120)

    def ask(self, *arguments):
        done = self.attempt("--json", *arguments)
        said = (done.stderr + done.stdout).decode(errors="replace").strip()
        expect(done.returncode == 0, f"efalnetctl {' '.join(map(str, arguments))}: {said}")
        return json.loads(done.stdout)

    @contextmanager
    def client(self, *arguments, ready=None):
        """Run efalnetctl in the background. Once it has said `ready`, yield its process."""
        output, log = self.folder / "client.out", self.folder / "client.log"
        for path in (output, log):
            path.write_bytes(b"")
        process = self._spawn([*self._client, *arguments], output, log)
        process.output = output

        def is_ready():
            expect(process.poll() is None, f"efalnetctl {arguments[0]}: {log.read_text().strip()}")
            return ready in log.read_text()

        try:
            if ready:
                wait_for(f"efalnetctl {arguments[0]}", is_ready)
            yield process
        finally:
            stop(process)

    def file(self, data):
        path = self.folder / "payload"
        path.write_bytes(data)
        return path

    def nids(self):
        nets = self.ask("net", "show")["net"]
        nids = [interface["nid"] for net in nets for interface in net["local NI(s)"]]
        return [nid for nid in nids if net_of(nid) != "lo"]

    def statistics(self):
        return self.ask("stats", "show")["statistics"]

    def bytes_moved(self, net):
        connections = self.ask("conn", "show", "--net", net)["conn"]
        return sum(each["bytes sent"] + each["bytes received"] for each in connections)


def quoted(*words):
    return shlex.join(map(str, words))


class GuestDaemon(Daemon):
    """It runs in a guest, whose kernel has RDMA. Its files are in the folder that the guest shares."""

    def __init__(self, guest, config, folder):
        super().__init__(GUEST_BUILD, config, folder, socket="/tmp/efalnetd.sock")
        self._guest = guest
        self.kernel = Kernel(guest.shell)
        guest.share_folder()

    def halt(self):
        self.stop()
        self._guest.halt()

    def _spawn(self, command, output, log):
        return self._guest.spawn(f"{quoted(*command)} >>{quoted(output)} 2>>{quoted(log)}")

    def attempt(self, *arguments, data=b""):
        source, output, log = (self.folder / f"attempt.{name}" for name in ("in", "out", "log"))
        source.write_bytes(data)
        line = quoted(*self._client, *arguments)
        status, _ = self._guest.shell(f"{line} <{quoted(source)} >{quoted(output)} 2>{quoted(log)}")
        return subprocess.CompletedProcess(line, status, output.read_bytes(), log.read_bytes())
