"""The eviction candidates, in order. Compiled.

`heapq` will not do: a hit takes a run out of the middle, so each run must know its slot.
"""

import math
from typing import Any

from kvsim_policies.contract import PolicyError
from kvsim_policies.run import Run


class RunHeap:
    """A binary heap by (rank, release tick, deeper first), so a constant rank is LRU and so is every tie."""

    def __init__(self) -> None:
        self.runs: list[Run] = []

    def push(self, run: Run) -> None:
        self.runs.append(run)
        self._rise(run, len(self.runs) - 1)

    def remove(self, run: Run) -> None:
        runs = self.runs
        slot = run.slot
        run.slot = -1
        last = runs.pop()
        if last is run:
            return
        # The last run is likely to belong near the bottom: move the gap down there, then let the run rise.
        size = len(runs)
        while (child := 2 * slot + 1) < size:
            lower = runs[child]
            if child + 1 < size and _before(runs[child + 1], lower):
                child += 1
                lower = runs[child]
            runs[slot] = lower
            lower.slot = slot
            slot = child
        self._rise(last, slot)

    def _rise(self, run: Run, slot: int) -> None:
        runs = self.runs
        while slot > 0:
            above = runs[(slot - 1) >> 1]
            if not _before(run, above):
                break
            runs[slot] = above
            above.slot = slot
            slot = (slot - 1) >> 1
        runs[slot] = run
        run.slot = slot


def _before(a: Run, b: Run) -> bool:
    if a.key != b.key:
        return a.key < b.key
    if a.tick != b.tick:
        return a.tick < b.tick
    return a.lo > b.lo


def checked_rank(rank: Any) -> float:
    if isinstance(rank, int):
        return float(rank)
    if not isinstance(rank, float) and not hasattr(rank, "__float__"):
        raise PolicyError(f"rank returned {rank!r}; it must return one number")
    key = float(rank)
    if math.isnan(key):
        raise PolicyError("rank returned NaN")
    return key
