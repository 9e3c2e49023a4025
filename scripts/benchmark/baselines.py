"""The programs that we are compared with, each brought to bytes a second and one-way seconds."""

import csv
import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .hosts import Failure
from .nodes import Setup

MIB = 1 << 20
PILOT_BYTES = 32 * MIB
PILOT_MESSAGES = 500


@dataclass
class Result:
    bytes_per_second: float
    one_way_seconds: float = math.nan


class Baselines:
    def __init__(self, setup: Setup):
        self._setup = setup
        self._ports = itertools.cycle(range(19000, 20000))  # a used one may be in TIME_WAIT
        self._pace: dict[tuple[str, int], float] = {}

    def _meet(self, port: int, server: Sequence[object], client: Sequence[object]) -> str:
        near, far = self._setup.near, self._setup.far
        with far.start(*server) as process:
            process.wait_until(lambda: far.listens(port))
            output = near.run(*client)
            process.finish()
        return output

    def _for(self, seconds: float, name: str, size: int, run: Callable[[int], Result]) -> Result:
        """For a program that takes a number of messages, and no time: the last run sets it."""
        if (name, size) not in self._pace:
            pilot = run(min(PILOT_MESSAGES, PILOT_BYTES // size))
            self._pace[name, size] = pilot.bytes_per_second / size
        result = run(max(10, round(seconds * self._pace[name, size])))
        self._pace[name, size] = result.bytes_per_second / size
        return result

    def ucx(self, test: str, size: int, seconds: float) -> Result:
        """Its latency is the median half round trip. A ping-pong's rate counts both ways."""
        ways = 2 if test == "tag_lat" else 1
        near, far = self._setup.near, self._setup.far
        there, here = (
            ["env", "UCX_TLS=tcp", f"UCX_NET_DEVICES={host.interface_to(other)}", "ucx_perftest"]
            for host, other in ((far, near), (near, far))
        )

        def run(count: int) -> Result:
            count, port = max(1, count // ways), next(self._ports)
            options = ["-t", test, "-s", size, "-n", count, "-w", count // 10 + 1, "-f", "-v"]
            client = [*here, "-p", port, far.address, *options]
            output = self._meet(port, [*there, "-p", port], client)
            (row,) = csv.DictReader(line for line in output.splitlines() if line.count(",") == 7)
            mean = float(row["overall_lat"]) / 1e6  # for one message; it has the most digits
            return Result(size / mean, float(row["50.0_percentile_lat"]) / 1e6)

        return self._for(seconds, test, size, run)

    def libfabric(self, size: int, seconds: float) -> Result:
        """usec/xfer is the mean for one way. One message moves at a time, in either direction."""

        def run(count: int) -> Result:
            port = next(self._ports)
            program = ["fi_pingpong", "-p", "tcp", "-e", "msg", "-S", size, "-I", count // 2]
            client = [*program, "-P", port, self._setup.far.address]
            head, values = self._meet(port, [*program, "-B", port], client).splitlines()[-2:]
            one_way = float(dict(zip(head.split(), values.split()))["usec/xfer"]) / 1e6
            return Result(size / one_way, one_way)

        return self._for(seconds, "fi_pingpong", size, run)

    def iperf3(self, size: int, seconds: float) -> Result:
        """What its receiver counted. It takes whole seconds."""
        port, address = next(self._ports), self._setup.far.address
        server = ["iperf3", "--server", "--one-off", "--bind", address, "--port", port]
        client = ["iperf3", "--client", address, "--port", port, "--length", size, "--json"]
        report = json.loads(self._meet(port, server, [*client, "--time", math.ceil(seconds)]))
        if "error" in report:
            raise Failure(f"iperf3 failed: {report['error']}")
        return Result(report["end"]["sum_received"]["bits_per_second"] / 8)

    def ib_read_bw(self, size: int, seconds: float) -> Result:
        """It prints MiB a second. EFA signals every completion, hence --cq-mod."""

        def run(count: int) -> Result:
            port = next(self._ports)
            program = [
                "ib_read_bw", "--connection=SRD", f"--ib-dev={self._setup.device}",
                "--gid-index=0", "--cq-mod=1", "--CPU-freq", "--noPeak", "--output=bandwidth",
                f"--size={size}", f"--iters={count}", f"--port={port}",
            ]
            output = self._meet(port, program, [*program, self._setup.far.address])
            return Result(float(output.split()[-1]) * MIB)

        return self._for(seconds, "ib_read_bw", size, run)
