"""Runs single test cases with chosen mutants turned on, and finds the mutants that they catch."""

import json
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

MUTANTS_MAX = 65536  # as in switch.h
SANITIZERS = {
    "ASAN_OPTIONS": "abort_on_error=1:symbolize=0:hard_rss_limit_mb=4000",
    "UBSAN_OPTIONS": "halt_on_error=1:abort_on_error=1",
}
SET_UP = 'ip link set lo up && echo "$0" >/proc/sys/kernel/ns_last_pid && "$@"; exit'
FIRST_PIDS = cycle(range(1000, 30000, 100))


def confined(command: list[str]) -> list[str]:
    """A mutant may send anywhere, or leave a process behind.

    Criterion names files after its PID, so runs that overlap start from different ones."""
    namespaces = ["--net", "--pid", "--kill-child", "--mount-proc"]
    return ["unshare", *namespaces, "sh", "-c", SET_UP, str(next(FIRST_PIDS)), *command]


@dataclass
class Case:
    name: str
    command: list[str]
    environment: dict[str, str]
    seconds: float = 100  # without mutants
    reached: set[int] = field(default_factory=set)

    def run(self, mutants: list[int]) -> tuple[bool, set[int]]:
        """Returns whether it has passed, and the mutants that it has reached."""
        switches = bytearray(2 * MUTANTS_MAX)
        for number in mutants:
            switches[number] = 1
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(switches)
            os.chmod(file.name, 0o666)  # some tests run programs as other users
            environment = os.environ | SANITIZERS | self.environment | {"EFALNET_MUTANTS": file.name}
            try:
                passed = not subprocess.run(
                    confined(self.command), env=environment, timeout=5 + 4 * self.seconds, check=False,
                    stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                ).returncode  # fmt: skip
            except subprocess.TimeoutExpired:
                passed = False
            reached = Path(file.name).read_bytes()[MUTANTS_MAX:]
        return passed, {match.start() for match in re.finditer(b"\1", reached)}

    def measure(self) -> bool:
        began = time.monotonic()
        passed, self.reached = self.run([])
        self.seconds = time.monotonic() - began
        return passed

    def hunt(self, mutants: list[int], caught: dict[int, str]) -> None:
        """Most mutants survive most cases, so it tries them together, and halves a group that fails.

        A mutant is caught if the case fails with it alone, then passes without it, and fails again."""
        mutants = [number for number in mutants if number not in caught]
        if not mutants:
            return
        passed, reached = self.run(mutants)
        if passed:
            # One mutant can keep the case from reaching another.
            missed = [number for number in mutants if number not in reached]
            self.hunt(missed if len(missed) < len(mutants) else [], caught)
        elif len(mutants) > 1:
            self.hunt(mutants[: len(mutants) // 2], caught)
            self.hunt(mutants[len(mutants) // 2 :], caught)
        elif self.run([])[0] and not self.run(mutants)[0]:
            caught[mutants[0]] = self.name


def criterion_names(program: str, environment: dict[str, str]) -> list[str]:
    listing = subprocess.run([program, "--list"], env=os.environ | environment | {"ASAN_OPTIONS": "detect_leaks=0"},
                             capture_output=True, text=True, check=True).stdout  # fmt: skip
    names, suite = [], ""
    for line in listing.splitlines():
        if heading := re.match(r"(\w+): \d+ test", line):
            suite = heading[1]
        else:
            names.append(f"{suite}/{line.split()[1]}")
    return names


def filtered(names: list[str], command: list[str]) -> list[str]:
    # Criterion's filters are extended patterns of the shell.
    pattern = command[command.index("--filter") + 1] if "--filter" in command else "*"
    matcher = ["bash", "-c", "for name; do [[ $name != $0 ]] || echo $name; done", pattern, *names]
    return subprocess.check_output(matcher, text=True).split()


def short_filter(name: str, names: list[str]) -> str:
    """Criterion takes longer to compile a long filter than to run most cases."""
    shared = max((len(os.path.commonprefix([name, other])) for other in names if other != name), default=0)
    return name if shared == len(name) else f"{name[: shared + 1]}*"


def find_cases(build: Path, wanted: str) -> list[Case]:
    """The cases of the quick suite whose names, such as lnet:credit/..., match `wanted`."""
    cases = []
    suppressions = {"LSAN_OPTIONS": f"suppressions={Path(__file__).parents[1] / 'criterion.supp'}"}
    for test in json.loads((build / "meson-info/intro-tests.json").read_text()):
        command, environment = test["cmd"], test["env"] | suppressions
        if command[0].endswith("_test") and "efalnetd:full" not in test["suite"]:
            names = criterion_names(command[0], environment)
            cases += [
                Case(f"{test['name']}:{name}", [command[0], "--filter", short_filter(name, names)], environment)
                for name in filtered(names, command)
            ]
    return [case for case in cases if re.search(wanted, case.name)]
