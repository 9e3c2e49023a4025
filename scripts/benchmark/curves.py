"""Bandwidth and latency against size, drawn by gnuplot."""

import subprocess
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

from .rows import Plan, describe
from .table import Runs, Samples, figure, interleave

SIZES = {"64 B": 64, "1 KiB": 1 << 10, "8 KiB": 8 << 10, "64 KiB": 64 << 10, "256 KiB": 256 << 10,
         "1 MiB": 1 << 20}
ROUNDS_MAX = 3
SHORTENING = 6  # of a run, since there are so many
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555"]
PLOT = """\
set terminal svg size 760,460 font 'sans-serif,13' background 'white' noenhanced
set output '{path}'
set title "{title}\\n{machine}"
set logscale xy
set xrange [45:1500000]
set xtics ({ticks}) nomirror
unset mxtics
set xlabel 'Message size. Medians, with bars from the least to the most'
set ylabel '{unit}'
set grid linecolor '#cccccc'
set key {corner} Left reverse
plot {lines}
"""


def plot(path: Path, curve: dict[int, Samples], **words: str) -> None:
    names = list(next(iter(curve.values())))
    lines = ", ".join(
        f"'-' with yerrorlines linewidth 2 pointtype 7 pointsize 0.6 linecolor '{colour}' "
        f"title '{name}'"
        for name, colour in zip(names, COLOURS)
    )
    ticks = ", ".join(f"'{name}' {size}" for name, size in SIZES.items())
    script = PLOT.format(path=str(path).replace("'", "''"), lines=lines, ticks=ticks, **words)
    for name in names:
        for size, samples in curve.items():
            script += f"{size} {median(samples[name])} {min(samples[name])} {max(samples[name])}\n"
        script += "e\n"
    subprocess.run(["gnuplot"], input=script, text=True, check=True)


def trace(plan: Plan, name: str, unit: str, corner: str, runs: Callable[[int], Runs]) -> None:
    curve = {size: interleave(runs(size), plan.rounds) for size in SIZES.values()}
    path = plan.pictures / f"{name}.svg"
    plot(path, curve, title=name.title(), machine=describe(plan.setup), unit=unit, corner=corner)
    print(f"\n{unit:32}", *(f"{size:>9}" for size in SIZES))
    for program in next(iter(curve.values())):
        print(f"  {program:30}", *(f"{figure(median(at[program])):>9}" for at in curve.values()))
    print(f"  drawn in {path}", flush=True)


def draw(whole: Plan) -> None:
    plan = replace(whole, rounds=min(whole.rounds, ROUNDS_MAX), seconds=whole.seconds / SHORTENING)
    plan.pictures.mkdir(parents=True, exist_ok=True)
    trace(plan, "bandwidth", "MiB a second", "bottom right",
          lambda size: plan.ours("put", size, "mib_per_second") | plan.their_bandwidth(size))
    trace(plan, "latency", "Microseconds, one way", "top left",
          lambda size: plan.ours("latency", size, "p50_us") | plan.their_latency(size))
