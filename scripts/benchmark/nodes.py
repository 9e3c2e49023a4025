"""Our side of a comparison: two daemons, with `efalnetctl bench` on each, and perhaps a router."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .hosts import Failure, Host

TRANSPORTS = ["efa", "tcp"]
CONFIG = """\
net:
  - net type: {transport}
    local NI(s):
      - interfaces:
          0: {interface}
        tunables: {tunables}
efalnetd: {settings}
"""


@dataclass
class Setup:
    near: Host
    far: Host
    build: Path
    device: str | None
    transports: list[str]
    settings: dict[str, str]
    tunables: dict[str, str]
    depth: int | None
    pinned: bool
    crossed: bool
    router: Host | None = None

    def label(self, transport: str) -> str:
        efa = "EFA" if self.device else "software EFA"
        return f"efalnetd, {efa if transport == 'efa' else 'TCP'}"

    def cores(self, host: Host) -> list[int]:
        """On one machine each node has half of them, as if it had a machine of its own.

        A router copies as much as both ends together, so it gets one half and they share the other.
        """
        if not self.pinned or "workers" in self.settings:
            return []
        cores = sorted(os.sched_getaffinity(0))
        half = max(1, len(cores) // 2)
        return cores[-half:] if host is (self.router or self.far) else cores[:half]

    def client_command(self, host: Host, folder: str) -> list[object]:
        """It shares a worker's core only if there is no other."""
        other = self.near if host is self.far else self.far
        cores = self.cores(other if self.crossed else host)
        pin = ["taskset", "--cpu-list", ",".join(map(str, cores[1:] or cores))] if cores else []
        return [*pin, self.build / "tools/efalnetctl/efalnetctl", "--socket", f"{folder}/socket", "--json"]

    def interface(self, host: Host, net: str) -> str:
        return (self.device or f"soft:{host.address}") if net.startswith("efa") else host.address

    def config(self, host: Host, transport: str) -> str:
        """One interface, and the defaults but for a port that needs no privilege."""

        def mapping(keys: dict[str, str]) -> str:
            return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items()) + "}"

        usual = {"accept_port": "9988", "accept": "all"}
        if cores := self.cores(host):
            usual["cpus"] = f"[{cores[0]}]"
        return CONFIG.format(
            transport=transport,
            interface=self.interface(host, transport),
            tunables=mapping(self.tunables),
            settings=mapping(usual | self.settings),
        )

    def daemon_command(self, host: Host, transport: str, folder: str) -> list[object]:
        host.write(f"{folder}/config", self.config(host, transport))
        program = self.build / "efalnetd/efalnetd"
        return [program, "--config", f"{folder}/config", "--socket", f"{folder}/socket"]


class Node:
    def __init__(
        self, setup: Setup, host: Host, transport: str, cleanup: ExitStack,
        environment: Sequence[str] = (),
    ):
        folder = cleanup.enter_context(host.folder())
        command = setup.daemon_command(host, transport, folder)
        self.host = host
        self.ctl = setup.client_command(host, folder)
        self.daemon = cleanup.enter_context(host.start(*command, environment=environment))
        self.daemon.wait_until(lambda: "ready at" in self.daemon.output())
        cleanup.callback(self._check_daemon)
        self.nid = self.nid_on(transport)

    def nid_on(self, name: str) -> str:
        nets = [net for net in self.ask("net", "show")["net"] if net["net type"] == name]
        if not nets:
            raise Failure(f"efalnetd has no interface: {self.daemon.output()}")
        return str(nets[0]["local NI(s)"][0]["nid"])

    def _check_daemon(self) -> None:
        if (status := self.daemon.popen.poll()) not in (None, 0):
            raise Failure(f"efalnetd ended with status {status}: {self.daemon.output()}")

    def ask(self, *arguments: object) -> Any:
        return json.loads(self.host.run(*self.ctl, *arguments))

    def add_route(self, net: str, gateway: str) -> None:
        self.host.run(*self.ctl, "route", "add", "--net", net, "--gateway", gateway)
        self.daemon.wait_until(lambda: self.ask("route", "show", "-v")["route"][0]["state"] == "up")

    def received(self) -> int:
        return int(self.ask("stats", "show")["statistics"]["recv_count"])


class Pair:
    """`environment` is for all four programs."""

    def __init__(
        self, setup: Setup, transport: str, cleanup: ExitStack, environment: Sequence[str] = (),
        far_net: str | None = None,
    ):
        self._depth = setup.depth
        self.environment = environment
        self.near = Node(setup, setup.near, transport, cleanup, environment)
        self.far = Node(setup, setup.far, far_net or transport, cleanup, environment)
        self.server = cleanup.enter_context(
            setup.far.start(*self.far.ctl, "bench", "--serve", environment=environment)
        )
        self.server.wait_until(lambda: "serving" in self.server.output())

    def command(self, op: str, size: int, seconds: float, depth: int | None = None) -> list[object]:
        depth = depth or self._depth
        options = ["--op", op, "--size", size, "--seconds", f"{seconds:.3f}"]
        options += ["--depth", depth] if depth else []
        return [*self.near.ctl, "bench", self.far.nid, *options]

    def bench(self, op: str, size: int, seconds: float) -> Any:
        """The figures count only what arrived."""
        report = json.loads(self.near.host.run(*self.command(op, size, seconds)))
        note_losses([report])
        return report


def routed_pair(setup: Setup, transport: str, cleanup: ExitStack) -> Pair:
    """Two nodes on different networks of one transport, with a router between them."""
    far_net = f"{transport}1"
    host = Host("127.0.0.3")
    setup = replace(setup, router=host)
    router = Node(setup, host, transport, cleanup)
    interface = setup.interface(Host("127.0.0.4"), far_net)
    router.host.run(*router.ctl, "net", "add", "--net", far_net, "--if", interface)
    router.host.run(*router.ctl, "set", "routing", "1")
    pair = Pair(setup, transport, cleanup, far_net=far_net)
    pair.near.add_route(far_net, router.nid)
    pair.far.add_route(transport, router.nid_on(far_net))
    return pair


def note_losses(reports: Sequence[Any]) -> None:
    if lost := sum(report["lost"] for report in reports):
        print(f"note: {lost} messages of {reports[0]['size']} bytes were lost, and do not count")
