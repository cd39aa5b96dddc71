"""Evicts the blocks of lowest utility, which lie at the heads of runs. Compiled.

Ordering all runs for each eviction is what would cost. So only those below a bound are put in order, and that order
serves until the candidates or the scales change: in serving mode, for all the decode steps between two requests.
"""

import math
from typing import Any

from mypy_extensions import i64, mypyc_attr

from kvsim_policies.run import Run
from kvsim_policies.support.direct import DirectEvictor
from kvsim_policies.support.utility import Utility, listed


@mypyc_attr(acyclic=True)
class _Head:
    """The next block that a run would give up."""

    def __init__(self, run: Run, utility: float) -> None:
        self.run = run
        self.step: i64 = run.step
        self.lo: i64 = run.lo
        self.hi: i64 = run.hi
        self.position: i64 = run.lo  # those from `lo` up to here are chosen, and not yet evicted
        self.utility = utility


class LowestHeads:
    """Merges the runs' blocks by utility.

    Runs mostly take turns: one that has given a block comes after all others that have. Such heads stand in a sorted
    line, at a constant cost, and only the others need the heap.
    """

    def __init__(self, utility: Utility) -> None:
        self._utility = utility
        self._heap: list[_Head] = []
        self._line: list[_Head] = []
        self._front: i64 = 0  # where the line starts
        self._left_out = 0.0  # the lowest utility of the runs that are in neither
        self._valid_at = -1  # the pool's count of changes for which the order holds
        self._last_step: i64 = 0  # of the latest victim
        self._last_position: i64 = 0
        self._margin = 1e-3  # how far above that one the next victims are looked for

    def evict(self, pool: Any, blocks: i64) -> None:
        direct = pool if isinstance(pool, DirectEvictor) else None
        runs = listed(pool.candidates) if direct is None else direct._candidates()
        if direct is None or direct._changes() != self._valid_at:
            self._utility.scale(runs)
            self._margin = max(0.98 * self._margin, 1e-12)
            self._gather(runs, self._utility.of(self._last_step, self._last_position) + self._margin)
        while (victims := self._choose(blocks)) is None:
            self._margin *= 2
            self._gather(runs, self._left_out + self._margin)
        rescales = False
        for head in victims:
            rescales = rescales or self._utility.rests_on(head.run, head.position)
            if direct is None:
                pool.evict(head.run, head.lo, head.position)
            else:
                direct._evict(head.run, head.lo, head.position)
            head.lo = head.position
        self._valid_at = -1 if direct is None or rescales else direct._changes()

    def _gather(self, runs: list[Run], bound: float) -> None:
        """Starts afresh, with the runs whose heads lie within a bound."""
        heap: list[_Head] = []
        scales, left_out = self._utility, math.inf
        for run in runs:
            utility = scales.of(run.step, run.lo)
            if utility <= bound:
                heap.append(_Head(run, utility))
            elif utility < left_out:
                left_out = utility
        for slot in range(len(heap) // 2 - 1, -1, -1):
            _place(heap, heap[slot], slot)
        self._heap, self._line, self._front, self._left_out = heap, [], 0, left_out

    def _choose(self, blocks: i64) -> list[_Head] | None:
        """Moves heads past the lowest blocks, and lists those heads. None if a run that was left out may have one."""
        victims: list[_Head] = []
        while blocks:
            head = self._pop()
            if head is None or head.utility >= self._left_out:
                assert self._left_out < math.inf, "fewer blocks are idle than were asked for"
                return None
            start = head.position
            if start == head.lo:
                victims.append(head)
            self._advance(head, min(head.hi, start + blocks))
            blocks -= head.position - start
            self._last_step, self._last_position = head.step, head.position - 1
        return victims

    def _advance(self, head: _Head, limit: i64) -> None:
        """Moves a head past its block, and past those before a limit that are below all others. Then it waits again."""
        head.position += 1
        if head.position == head.hi:
            return
        head.utility = self._utility.of(head.step, head.position)
        line = self._line
        if self._front < len(line) and _lower(line[-1], head):
            line.append(head)
            return
        rival = min(self._left_out, self._heap[0].utility) if self._heap else self._left_out
        if self._front < len(line):
            rival = min(rival, line[self._front].utility)
        if head.utility < rival:
            head.position = self._first_from(head, rival, limit)
            if head.position == head.hi:
                return
            head.utility = self._utility.of(head.step, head.position)
        if self._front == len(line) or _lower(line[-1], head):
            line.append(head)
        else:
            self._heap.append(head)
            _rise(self._heap, head, len(self._heap) - 1, 0)

    def _first_from(self, head: _Head, utility: float, limit: i64) -> i64:
        """The first position from a head on that has at least this utility, or `limit` if that is sooner."""
        lo, hi = head.position, limit
        while lo < hi:
            middle = (lo + hi) >> 1
            if self._utility.of(head.step, middle) < utility:
                lo = middle + 1
            else:
                hi = middle
        return lo

    def _pop(self) -> _Head | None:
        heap = self._heap
        if self._front < len(self._line):
            first = self._line[self._front]
            if not heap or _lower(first, heap[0]):
                self._front += 1
                return first
        if not heap:
            return None
        lowest, last = heap[0], heap.pop()
        if heap:
            _place(heap, last, 0)
        return lowest


def _lower(a: _Head, b: _Head) -> bool:
    """On a tie the less efficient block goes, as in the published example; then the older copy."""
    if a.utility != b.utility:
        return a.utility < b.utility
    return a.position < b.position if a.position != b.position else a.run.born < b.run.born


def _place(heap: list[_Head], head: _Head, top: i64) -> None:
    """Fills the slot `top` or one below it. A head is likely to belong near the bottom, so it rises from there."""
    size: i64 = len(heap)
    slot = top
    while (child := 2 * slot + 1) < size:
        if child + 1 < size:
            child += i64(_lower(heap[child + 1], heap[child]))
        heap[slot] = heap[child]
        slot = child
    _rise(heap, head, slot, top)


def _rise(heap: list[_Head], head: _Head, slot: i64, top: i64) -> None:
    while slot > top:
        above = heap[(slot - 1) >> 1]
        if not _lower(head, above):
            break
        heap[slot] = above
        slot = (slot - 1) >> 1
    heap[slot] = head
