"""Times rivals in turns, in one run, and reports ratios with their spread."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Work = Callable[[], object]
_POLL_S = 0.02


@dataclass(frozen=True)
class Figure:
    name: str
    ratios: list[float]
    target: str
    detail: str = ""

    @property
    def met(self) -> bool:
        relation, bound = self.target.split()
        ratio = statistics.median(self.ratios)
        return ratio >= float(bound) if relation == ">=" else ratio <= float(bound)

    def __str__(self) -> str:
        spread = f"{statistics.median(self.ratios):.3g}x ({min(self.ratios):.3g}-{max(self.ratios):.3g})"
        return f"| {self.name} | {spread} | {self.target}{'' if self.met else ', missed'} | {self.detail} |"


def ratio(name: str, above: Work, below: Work, target: str, rounds: int = 7) -> Figure:
    """The time of `above` over that of `below`. They take turns, so that a busy spell slows both."""
    above(), below()
    pairs = [(seconds(above), seconds(below)) for _ in range(rounds)]
    medians = (statistics.median(side) for side in zip(*pairs, strict=True))
    detail = " / ".join(f"{s * 1000:.3g} ms" if s < 1 else f"{s:.3g} s" for s in medians)
    return Figure(name, [a / b for a, b in pairs], target, detail)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Process:
    """A whole command as work."""

    def __init__(self, program: str, *arguments: object, env: dict[str, str] | None = None) -> None:
        self.command = [str(Path(sys.executable).parent / program), *map(str, arguments)]
        self.env = os.environ | (env or {})

    def __call__(self) -> bytes:
        return subprocess.run(self.command, check=True, capture_output=True, env=self.env).stdout

    def peak_mib(self) -> float:
        """The most memory that it and its children held together, shared pages counted once. Linux only."""
        import psutil

        process = psutil.Popen(self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=self.env)
        peak = 0
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
            except psutil.Error:
                continue
            time.sleep(_POLL_S)
        return peak / 2**20
