"""The rows of docs/performance.md that are timed."""

import json
import os
import re
import signal
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import median

from .baselines import MIB, Baselines, Result
from .hosts import Failure, Host, Process
from .nodes import Pair, Setup, note_losses, routed_pair
from .table import Runs, Target, compare, interleave, show, show_against

SMALL = 64
CLIENTS = 256
FILE_MIB = 2048
CALL_KINDS = ["sched_yield", "event loop", "doorbell", "transport"]  # as in syscalls.c


@dataclass
class Plan:
    """One row's run. What it starts ends with `cleanup`."""

    setup: Setup
    cleanup: ExitStack
    rounds: int
    seconds: float
    alone: bool
    pictures: Path

    @cached_property
    def pairs(self) -> dict[str, Pair]:
        setup = self.setup
        return {setup.label(each): Pair(setup, each, self.cleanup) for each in setup.transports}

    @cached_property
    def baselines(self) -> Baselines:
        return Baselines(self.setup)

    def ours(self, op: str, size: int, key: str, suffix: str = "") -> Runs:
        def run(pair: Pair) -> float:
            return float(pair.bench(op, size, self.seconds)[key])

        return {label + suffix: partial(run, pair) for label, pair in self.pairs.items()}

    def theirs(self, runs: Runs) -> Runs:
        return {} if self.alone else runs

    def their_bandwidth(self, size: int) -> Runs:
        """In MiB a second."""
        programs: dict[str, Callable[[int, float], Result]] = {
            "UCX tag_bw": partial(self.baselines.ucx, "tag_bw"),
            "fi_pingpong": self.baselines.libfabric,
            "iperf3": self.baselines.iperf3,
        }
        if self.setup.device:
            programs["ib_read_bw"] = self.baselines.ib_read_bw

        def run(name: str) -> float:
            return programs[name](size, self.seconds).bytes_per_second / MIB

        return self.theirs({name: partial(run, name) for name in programs})

    def their_latency(self, size: int) -> Runs:
        """In microseconds."""
        ucx = partial(self.baselines.ucx, "tag_lat", size, self.seconds)
        return self.theirs({"UCX tag_lat": lambda: ucx().one_way_seconds * 1e6})


def describe(setup: Setup) -> str:
    model = re.findall(r"Model name: *(.*)", Host().run("lscpu", environment=["LC_ALL=C"]))
    machine = f"{len(os.sched_getaffinity(0))} cores of {' '.join(model) or os.uname().machine}"
    path = f"to {setup.far.address}" if setup.far.shell else "over loopback"
    return f"{machine}, {path}"


def rate(plan: Plan) -> None:
    ucx = partial(plan.baselines.ucx, "tag_bw", SMALL, plan.seconds)
    theirs = plan.theirs({"UCX tag_bw": lambda: ucx().bytes_per_second / SMALL})
    ours = plan.ours("put", SMALL, "messages_per_second")
    targets = {name: Target("at least", 20 if "TCP" in name else 12) for name in ours}
    compare("64 B messages a second", ours, theirs, plan.rounds, targets)


def bandwidth(plan: Plan) -> None:
    ours = plan.ours("put", MIB, "mib_per_second", ", PUT")
    ours |= plan.ours("get", MIB, "mib_per_second", ", GET")
    theirs = plan.their_bandwidth(MIB)
    compare("1 MiB messages, MiB a second", ours, theirs, plan.rounds, Target("at least", 1.25))


def latency(plan: Plan) -> None:
    ours, theirs = plan.ours("latency", SMALL, "p50_us"), plan.their_latency(SMALL)
    target = Target("at most", 1.4 if plan.setup.pinned else 1.6)
    compare("64 B one way, microseconds", ours, theirs, plan.rounds, target)


def is_local(plan: Plan, row: str) -> bool:
    if plan.setup.far.shell:
        print(f"\nThe row '{row}' looks into the far end's processes, so it needs a single host.")
    return not plan.setup.far.shell


def router(plan: Plan) -> None:
    if plan.setup.far.shell:
        print("\nThe row 'router' runs three nodes, so it needs a single host.")
        return

    def run(transport: str, is_routed: bool) -> float:
        with ExitStack() as cleanup:
            arguments = plan.setup, transport, cleanup
            pair = routed_pair(*arguments) if is_routed else Pair(*arguments)
            report = pair.bench("put", MIB, plan.seconds)
        return float(report["mib_per_second"])

    for transport in plan.setup.transports:
        title = f"1 MiB PUTs, MiB a second: {plan.setup.label(transport)}"
        routed: Runs = {"through a router": partial(run, transport, True)}
        direct: Runs = {"direct": partial(run, transport, False)}
        compare(title, routed, direct, plan.rounds, Target("at least", 0.5))


def file(plan: Plan) -> None:
    """The file is in the page cache, and its copy is discarded, so that no disk sets the rate."""
    far = plan.setup.far
    path = f"{plan.cleanup.enter_context(far.folder())}/file"
    address = ["--portal", "40", "--match", "1"]
    far.run("truncate", "--size", f"{FILE_MIB}M", path)
    far.run("cksum", path)

    def run_bench(transport: str) -> float:
        with ExitStack() as cleanup:
            report = Pair(plan.setup, transport, cleanup).bench("get", MIB, plan.seconds)
        return float(report["mib_per_second"])

    def run_get(transport: str) -> float:
        with ExitStack() as cleanup:
            pair = Pair(plan.setup, transport, cleanup)
            server = cleanup.enter_context(far.start(*pair.far.ctl, "serve", *address, path))
            server.wait_until(lambda: "serving" in server.output())
            began = time.monotonic()
            pair.near.host.run(*pair.near.ctl, "get", pair.far.nid, *address, "--output", os.devnull)
            seconds = time.monotonic() - began
        return FILE_MIB / seconds

    for transport in plan.setup.transports:
        title = f"A file, MiB a second: {plan.setup.label(transport)}"
        served: Runs = {"serve and get": partial(run_get, transport)}
        bench: Runs = {"1 MiB GETs of bench": partial(run_bench, transport)}
        compare(title, served, bench, plan.rounds, Target("at least", 0.8))


def calls_of_one_run(pair: Pair, folder: str, seconds: float) -> dict[str, list[float]]:
    """For each program, its system calls of each kind, for a message."""

    def read(pid: int) -> tuple[int, ...]:
        return struct.unpack(f"{len(CALL_KINDS)}Q", Path(folder, str(pid)).read_bytes())

    pids = {
        "sending daemon": pair.near.daemon.popen.pid,
        "receiving daemon": pair.far.daemon.popen.pid,
        "receiving client": pair.server.popen.pid,
    }
    before = {role: read(pid) for role, pid in pids.items()}
    command = pair.command("put", SMALL, seconds)
    with pair.near.host.start(*command, environment=pair.environment) as client:
        messages = json.loads(client.finish())["messages"]
    calls = {"sending client": [count / messages for count in read(client.popen.pid)]}
    for role, pid in pids.items():
        calls[role] = [(new - old) / messages for new, old in zip(read(pid), before[role])]
    return calls


def syscalls(plan: Plan) -> None:
    if not is_local(plan, "syscalls"):
        return
    folder = plan.cleanup.enter_context(Host().folder())
    source, library = Path(__file__).with_name("syscalls.c"), f"{folder}/syscalls.so"
    Host().run("cc", "-D_GNU_SOURCE", "-O2", "-shared", "-fPIC", "-o", library, source, "-ldl")
    environment = [f"LD_PRELOAD={library}", f"SYSCALL_COUNTS={folder}"]
    for transport in plan.setup.transports:
        pair = Pair(plan.setup, transport, plan.cleanup, environment)
        runs = [calls_of_one_run(pair, folder, plan.seconds) for _ in range(min(plan.rounds, 3))]
        samples = {role: [sum(run[role][:-1]) for run in runs] for role in runs[0]}
        remarks = {}
        for role, totals in samples.items():
            kinds = (median(each) for each in zip(*(run[role] for run in runs)))
            parts = ", ".join(f"{name} {count:.3f}" for name, count in zip(CALL_KINDS, kinds))
            remarks[role] = f"{Target('under', 0.05).check(median(totals))} ({parts} aside)"
        show(f"System calls a 64 B PUT: {plan.setup.label(transport)}", samples, remarks)


def client_rates(pair: Pair, seconds: float) -> list[float]:
    """Each client's rate. To start together, they are stopped once they have asked the server."""
    pair.bench("put", SMALL, 0.01)
    requests, answers = pair.far.received(), pair.near.received()
    command = pair.command("put", SMALL, seconds, depth=16)
    pair.server.send(signal.SIGSTOP)
    clients: list[Process] = []
    with ExitStack() as cleanup:
        while len(clients) < CLIENTS:
            group = [cleanup.enter_context(pair.near.host.start(*command)) for _ in range(8)]
            clients += group
            group[0].wait_until(lambda: pair.far.received() >= requests + len(clients))
            for client in group:
                client.send(signal.SIGSTOP)
        pair.server.send(signal.SIGCONT)
        pair.server.wait_until(lambda: pair.near.received() >= answers + CLIENTS)
        for client in clients:
            client.send(signal.SIGCONT)
        reports = [json.loads(client.finish()) for client in clients]
    note_losses(reports)
    return [report["messages_per_second"] for report in reports]


def clients(plan: Plan) -> None:
    if not is_local(plan, "clients"):
        return
    rates = {label: client_rates(pair, 2 * plan.seconds) for label, pair in plan.pairs.items()}
    remarks = {}
    for label, each in rates.items():
        share = min(each) / median(each)
        result = Target("at least", 0.5).check(share)
        remarks[label] = f"the slowest has {share:.2f} of the median, {result}"
    show(f"64 B PUTs a second, for each of {CLIENTS} clients", rates, remarks)


def processor_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def idle(plan: Plan) -> None:
    """Of a daemon with a peer and a client, after traffic that has filled its receive buffers."""
    setup = plan.setup
    pair = Pair(setup, setup.transports[0], plan.cleanup)
    pair.bench("put", 8192, 0.2)
    node = pair.near if setup.far.shell else pair.far
    pid = node.daemon.popen.pid
    time.sleep(1)

    def percent() -> float:
        began, used = time.monotonic(), processor_seconds(pid)
        time.sleep(plan.seconds)
        return 100 * (processor_seconds(pid) - used) / (time.monotonic() - began)

    label = setup.label(setup.transports[0])
    samples = interleave({label: percent}, plan.rounds)
    show_against("Idle, percent of a core", samples, Target("under", 0.5))
    (resident,) = re.findall(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    show_against("Idle, resident MiB", {label: [int(resident) / 1024]}, Target("under", 64))


def milliseconds_to_ready(setup: Setup, transport: str) -> float:
    with setup.near.folder() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(f"{folder}/notices")
        notices.settimeout(30)
        command = setup.daemon_command(setup.near, transport, folder)
        began = time.monotonic()
        with setup.near.start(*command, environment=[f"NOTIFY_SOCKET={folder}/notices"]) as daemon:
            try:
                while b"READY=1" not in notices.recv(4096):
                    continue
            except TimeoutError:
                raise Failure(f"efalnetd did not start: {daemon.output()}") from None
            return (time.monotonic() - began) * 1000


def start(plan: Plan) -> None:
    setup = plan.setup
    runs: Runs = {
        setup.label(each): partial(milliseconds_to_ready, setup, each) for each in setup.transports
    }
    samples = interleave(runs, plan.rounds)
    show_against("Start to ready, milliseconds", samples, Target("under", 100))


ROWS: dict[str, Callable[[Plan], None]] = {
    row.__name__: row
    for row in (rate, bandwidth, latency, router, file, syscalls, clients, idle, start)
}
