"""Evicts the blocks of lowest utility, which lie at the heads of runs. Compiled.

Ordering all runs for each eviction is what would cost. So only those below a bound are put in order, and that order
serves until the candidates or the scales change: in serving mode, for all the decode steps between two requests.
"""

import math
from typing import Any, Final

from mypy_extensions import i64, mypyc_attr

from kvsim_policies.run import Run
from kvsim_policies.support.direct import DirectEvictor
from kvsim_policies.support.shortlist import Shortlist
from kvsim_policies.support.utility import Utility, listed

_ROUNDS_WORTH_SKIPPING: Final = 6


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
        self._shortlist = Shortlist(utility)
        self._heap: list[_Head] = []
        self._line: list[_Head] = []
        self._front: i64 = 0  # where the line starts
        self._left_out = 0.0  # no run that is in neither has a lower utility
        self._valid_at = -1  # the pool's count of changes for which the order holds
        self._last_step: i64 = 0  # of the latest victim
        self._last_position: i64 = 0
        self._margin = 1e-3  # how far above that one the next victims are looked for

    def evict(self, pool: Any, blocks: i64) -> None:
        direct = pool if isinstance(pool, DirectEvictor) else None
        runs = listed(pool.candidates) if direct is None else direct._candidates()
        if direct is None or direct._changes() != self._valid_at:
            self._shortlist.rescale(runs, None if direct is None else direct._newcomers())
            if direct is not None:
                direct._forget_newcomers()
            self._margin = max(0.98 * self._margin, 1e-12)
            self._gather(runs, self._utility.of(self._last_step, self._last_position) + self._margin)
        while (victims := self._choose(blocks)) is None:
            self._margin *= 2
            self._gather(runs, self._left_out + self._margin)
        rescales = False
        for head in victims:
            rescales = rescales or self._utility.extent.rests_on(head.run, head.position)
            if direct is None:
                pool.evict(head.run, head.lo, head.position)
            else:
                direct._evict(head.run, head.lo, head.position)
            head.lo = head.position
        self._valid_at = -1 if direct is None or rescales else direct._changes()

    def _gather(self, candidates: list[Run], bound: float) -> None:
        """Starts afresh, with the runs whose heads lie within a bound."""
        self._shortlist.reach(candidates, bound)
        heap: list[_Head] = []
        scales, left_out = self._utility, self._shortlist.floor
        for run in self._shortlist.runs:
            utility = scales.of(run.step, run.lo) if run.is_candidate else math.inf  # it may have been evicted since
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
        heap, line = self._heap, self._line
        turns: i64 = 0  # taken in a row from the line
        while blocks:
            if self._front < len(line) and (not heap or _lower(line[self._front], heap[0])):
                head = line[self._front]
                self._front += 1
                turns += 1
            elif heap:
                head, turns = _pop(heap), 0
            else:
                assert self._left_out < math.inf, "fewer blocks are idle than were asked for"
                return None
            if head.utility >= self._left_out:
                return None
            if head.position == head.lo:
                victims.append(head)
            self._last_step, self._last_position = head.step, head.position
            self._move(head, head.position + 1)
            blocks -= 1
            if 0 < len(line) - self._front <= turns:
                blocks -= self._skip_rounds(blocks)
                turns = 0
        return victims

    def _move(self, head: _Head, position: i64) -> None:
        """Lets a head that waits nowhere wait again, with a later block."""
        head.position = position
        if position < head.hi:
            head.utility = self._utility.of(head.step, position)
            if self._front == len(self._line) or _lower(self._line[-1], head):
                self._line.append(head)
            else:
                self._heap.append(head)
                _rise(self._heap, head, len(self._heap) - 1, 0)

    def _skip_rounds(self, blocks: i64) -> i64:
        """Moves the whole line on at once, up to a utility that no other run undercuts. Returns the blocks passed."""
        line, first, scales = self._line, self._line[self._front], self._utility
        if first.position == first.lo:  # victims are listed in the order of their first blocks
            return 0
        rounds = blocks // (len(line) - self._front)
        level = min(self._left_out, self._heap[0].utility) if self._heap else self._left_out
        probe = min(first.position + _ROUNDS_WORTH_SKIPPING, first.hi - 1)
        if rounds < _ROUNDS_WORTH_SKIPPING or scales.of(first.step, probe) >= level:
            return 0
        heads = line[self._front :]
        for head in heads:
            if head.position + rounds < head.hi:
                level = min(level, scales.of(head.step, head.position + rounds))
        line.clear()
        self._front = 0
        passed: i64 = 0
        for head in heads:
            position = self._first_from(head, level, min(head.position + rounds, head.hi))
            if position > head.position:
                passed += position - head.position
                self._last_step, self._last_position = head.step, position - 1
            self._move(head, position)
        return passed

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


def _lower(a: _Head, b: _Head) -> bool:
    """On a tie the less efficient block goes, as in the published example; then the older copy."""
    if a.utility != b.utility:
        return a.utility < b.utility
    return a.position < b.position if a.position != b.position else a.run.born < b.run.born


def _pop(heap: list[_Head]) -> _Head:
    lowest, last = heap[0], heap.pop()
    if heap:
        _place(heap, last, 0)
    return lowest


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
