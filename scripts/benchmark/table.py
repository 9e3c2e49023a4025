"""Interleaving runs, and printing medians, spread and whether targets are met."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

Runs = dict[str, Callable[[], float]]
Samples = dict[str, list[float]]
RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass
class Target:
    relation: str
    bound: float

    def check(self, value: float) -> str:
        is_met = RELATIONS[self.relation](value, self.bound)
        return f"{self.relation} {self.bound:g}: {'met' if is_met else 'SHORT'}"


def interleave(runs: Runs, rounds: int) -> Samples:
    """Each runs once in a round, so that what else the machine does falls on all alike."""
    samples: Samples = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            samples[name].append(run())
    return samples


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def show(title: str, samples: Samples, remarks: Mapping[str, str]) -> None:
    line = "{:50} {:>10} {:>10} {:>10}  {}"
    print("\n" + line.format(title, "median", "least", "most", "").rstrip())
    for name, values in samples.items():
        figures = map(figure, (median(values), min(values), max(values)))
        print(line.format(f"  {name}", *figures, remarks.get(name, "")).rstrip(), flush=True)


def show_against(title: str, samples: Samples, target: Target) -> None:
    show(title, samples, {name: target.check(median(each)) for name, each in samples.items()})


def compare(title: str, ours: Runs, theirs: Runs, rounds: int, target: Target | dict[str, Target]) -> None:
    """Our ratios are to the first of the others. Each of ours may have a target of its own."""
    samples = interleave(theirs | ours, rounds)
    remarks = {}
    if theirs:
        reference = next(iter(theirs))
        for name in ours:
            ratio = median(samples[name]) / median(samples[reference])
            own = target if isinstance(target, Target) else target[name]
            remarks[name] = f"{ratio:.2f} times {reference}, {own.check(ratio)}"
    show(title, samples, remarks)
