"""Our side: an efalnetd that the rig starts, and efalnetctl."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

from common import call, expect, net_of, stop, wait_for


class Daemon:
    def __init__(self, build, config, folder, prefix=()):
        self.folder = folder
        socket = "--socket", folder / "socket"
        self._server = [*prefix, build / "efalnetd/efalnetd", "--config", config, *socket]
        self._client = [build / "tools/efalnetctl/efalnetctl", *socket]
        self._process = None

    @property
    def is_started(self):
        return self._process is not None

    def start(self, forget=False):
        state = self.folder / "state"
        if forget:
            shutil.rmtree(state, ignore_errors=True)
        state.mkdir(exist_ok=True)
        log = self.folder / "efalnetd.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self._server, stderr=output, env={**os.environ, "STATE_DIRECTORY": str(state)}
            )

        def answers():
            expect(self._process.poll() is None, f"efalnetd did not start; see {log}")
            return self.attempt("net", "show").returncode == 0

        wait_for("efalnetd to start", answers)

    def stop(self):
        process, self._process = self._process, None
        if process:
            status = stop(process)
            expect(status == 0, f"efalnetd ended with status {status}")

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process = None

    def attempt(self, *arguments, data=b""):
        command = [*self._client, *map(str, arguments)]
        return subprocess.run(command, input=data, capture_output=True, timeout=120)

    def ask(self, *arguments):
        return json.loads(call(*self._client, "--json", *arguments))

    @contextmanager
    def client(self, *arguments, ready=None):
        """Run efalnetctl in the background. Once it has said `ready`, yield its process."""
        output, log = self.folder / "client.out", self.folder / "client.log"
        with output.open("wb") as stdout, log.open("wb") as stderr:
            process = subprocess.Popen(
                [*self._client, *map(str, arguments)], stdout=stdout, stderr=stderr
            )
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
