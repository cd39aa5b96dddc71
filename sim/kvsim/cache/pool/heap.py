"""The eviction candidates, in order. Compiled.

`heapq` will not do: a hit takes a run out of the middle, so each run must know its slot.
"""

import math
from typing import Any

from mypy_extensions import i64

from kvsim_policies.contract import Policy, PolicyError
from kvsim_policies.run import Run


class RunQueue:
    """Runs by (rank, release tick, deeper first), so a constant rank is LRU and so is every tie.

    Under LRU and its kin nearly every run belongs at one end. Such runs stand in a sorted line, at a constant cost,
    and only the others need the heap.
    """

    def __init__(self, uses_line: bool) -> None:
        self.heap = RunHeap()
        self._uses_line = uses_line  # without it, `heap.runs` lists them all
        self._line: list[Run | None] = []  # None where a run has left; both ends are runs
        self._front: i64 = 0
        self._count: i64 = 0

    def lowest(self) -> Run | None:
        first = self._line[self._front] if self._count else None
        runs = self.heap.runs
        return runs[0] if runs and (first is None or _before(runs[0], first)) else first

    def push(self, run: Run) -> None:
        line = self._line
        last = line[-1] if self._count else None
        first = line[self._front] if self._count else None
        if self._uses_line and (last is None or _before(last, run)):
            run._slot = len(line)
            line.append(run)
        elif first is not None and self._front and _before(run, first):
            self._front -= 1
            run._slot = self._front
            line[run._slot] = run
        else:
            self.heap.push(run)
            return
        self._count += 1

    def remove(self, run: Run) -> None:
        line, slot = self._line, run._slot
        if slot >= len(line) or line[slot] is not run:
            self.heap.remove(run)
            return
        line[slot] = None
        run._slot = -1
        self._count -= 1
        if self._count == 0 or len(line) > 4 * self._count + 256:
            self._close_gaps()
        elif slot == self._front:
            while line[self._front] is None:
                self._front += 1
        else:
            while line[-1] is None:
                line.pop()

    def _close_gaps(self) -> None:
        self._line = [run for run in self._line if run is not None]
        self._front = 0
        for slot, run in enumerate(self._line):
            if run is not None:
                run._slot = slot


class RunHeap:
    """A binary heap in the same order."""

    def __init__(self) -> None:
        self.runs: list[Run] = []

    def push(self, run: Run) -> None:
        self.runs.append(run)
        self._rise(run, len(self.runs) - 1)

    def remove(self, run: Run) -> None:
        runs = self.runs
        slot = run._slot
        run._slot = -1
        last = runs.pop()
        if last is run:
            return
        # The last run is likely to belong near the bottom: move the gap down there, then let the run rise.
        size: i64 = len(runs)
        while (child := 2 * slot + 1) < size:
            lower = runs[child]
            if child + 1 < size and _before(runs[child + 1], lower):
                child += 1
                lower = runs[child]
            runs[slot] = lower
            lower._slot = slot
            slot = child
        self._rise(last, slot)

    def _rise(self, run: Run, slot: i64) -> None:
        runs = self.runs
        while slot > 0:
            above = runs[(slot - 1) >> 1]
            if not _before(run, above):
                break
            runs[slot] = above
            above._slot = slot
            slot = (slot - 1) >> 1
        runs[slot] = run
        run._slot = slot


def _before(a: Run, b: Run) -> bool:
    if a._key != b._key:
        return a._key < b._key
    if a._tick != b._tick:
        return a._tick < b._tick
    return a.lo > b.lo


def checked_rank(rank: Any, policy: Policy) -> float:
    if isinstance(rank, int):
        return float(rank)
    if not isinstance(rank, float) and not hasattr(rank, "__float__"):
        raise PolicyError(f"rank returned {rank!r}; it must return one number", policy)
    try:
        key = float(rank)
    except (TypeError, ValueError):  # as for an array of several numbers
        raise PolicyError(f"rank returned {rank!r}; it must return one number", policy) from None
    if math.isnan(key):
        raise PolicyError("rank returned NaN", policy)
    return key
