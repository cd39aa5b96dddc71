"""Times this kvsim and an earlier release in turns. See docs/performance.md.

python against_release.py ITS_PYTHON                           whole commands, each with its own defaults
python against_release.py ITS_PYTHON ITS_CHECKOUT [GROUP ...]  both sides of every ratio of run.py
"""

import subprocess
import sys
from pathlib import Path

import inputs
from harness import Process, ratio

_ROUNDS, _ENOUGH_S = 40, 4.0

# Runs in each checkout, on that checkout's own benchmarks. It stops at each ratio, and times the side that it is told.
_WORKER = """
import sys, harness
def ratio(name, above, below, target, rounds=0):
    print(name, flush=True)
    while side := input():
        print(harness.seconds(above if side == "above" else below), flush=True)
    return harness.Figure(name, [1], target)
harness.ratio = ratio
harness.Process.peak_mib = lambda self: 0
import run
for group in sys.argv[1:] or run.GROUPS:
    list(run.GROUPS[group]())
"""


class Worker:
    def __init__(self, python: str, checkout: Path, groups: list[str]) -> None:
        command, folder = [python, "-c", _WORKER, *groups], checkout / "benchmarks"
        self._process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, line: str | None) -> str:
        """Sends a side to time, or an empty line to go on to the next ratio. Returns the time, or that ratio's name."""
        if line is not None:
            print(line, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().strip()


def best_times(ours: Worker, theirs: Worker, side: str) -> tuple[float, float]:
    """The least of several, which a busy machine disturbs least."""
    pairs: list[tuple[float, float]] = []
    while len(pairs) < 3 or (len(pairs) < _ROUNDS and sum(map(sum, pairs)) < _ENOUGH_S):
        pairs.append((float(ours.ask(side)), float(theirs.ask(side))))
    return min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)


def commands(python: str) -> None:
    trace, report, theirs = inputs.conversation(), inputs.SCRATCH / "report.html", str(Path(python).with_name("kvsim"))
    fleet = "--policy", "lru", "--model", "llama-3.1-70b", "--tp", 4, "--replicas", 8
    print("| The release / this kvsim | Median (range) | Target | Medians |\n|---|--:|---|---|")
    for name, words, target, rounds in (
        ("`curve --target 0.9`", ("curve", trace, "--target", 0.9), ">= 10", 1),
        ("`compare --report`", ("compare", trace, "--report", report), ">= 3", 3),
        ("8 replicas under LRU", ("compare", trace, *fleet), ">= 1", 15),
    ):
        print(ratio(name, Process(theirs, *words), Process("kvsim", *words), target, rounds), flush=True)


def ratios(python: str, checkout: str, *groups: str) -> None:
    ours = Worker(sys.executable, Path(__file__).parent.parent, list(groups))
    theirs = Worker(python, Path(checkout), list(groups))
    print("| Ratio | Its numerator, here / there | Its denominator |\n|---|--:|--:|")
    here, there = ours.ask(None), theirs.ask(None)
    while here and there:
        if here == there:
            times = [best_times(ours, theirs, side) for side in ("above", "below")]
            print(f"| {here} |", *(f"{a / b:.2f}x of {b * 1000:,.1f} ms |" for a, b in times), flush=True)
            there = theirs.ask("")
        here = ours.ask("")  # a ratio that the release lacks is passed over


if __name__ == "__main__":
    (ratios if len(sys.argv) > 2 else commands)(*sys.argv[1:])
