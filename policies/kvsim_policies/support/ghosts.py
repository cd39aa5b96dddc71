"""What a policy remembers of evicted blocks. Compiled."""

from collections import deque
from typing import Any

from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane


class _Ghost:
    def __init__(self, lane: Lane, lo: int, hi: int, data: Any) -> None:
        self.lane = lane
        self.lo = lo
        self.hi = hi
        self.data = data


class Ghosts:
    """Ranges of evicted blocks, each with the `data` that its run had. The oldest are forgotten first."""

    def __init__(self) -> None:
        self.blocks = 0
        self.taken_data: Any = None  # of the deepest ghost that the latest `take` found
        self._by_lane: dict[Lane, list[_Ghost]] = {}
        self._by_age: deque[_Ghost] = deque()

    def add(self, run: Run, lo: int, hi: int) -> None:
        self.blocks += hi - lo
        ghosts = self._by_lane.setdefault(run.lane, [])
        if ghosts and ghosts[-1] is self._by_age[-1] and ghosts[-1].lo == hi and ghosts[-1].data is run.data:
            ghosts[-1].lo = lo  # the same run, evicted bit by bit
        else:
            ghosts.append(_Ghost(run.lane, lo, hi, run.data))
            self._by_age.append(ghosts[-1])

    def take(self, run: Run) -> int:
        """Forgets the ghosts of a run that is stored again, and returns how many blocks they had."""
        ghosts = self._by_lane.get(run.lane)
        if ghosts is None:
            return 0
        before, deepest = self.blocks, -1
        for ghost in ghosts.copy():
            end = min(ghost.hi, run.hi)
            if run.lo < end and ghost.lo < end:
                if end > deepest:
                    deepest, self.taken_data = end, ghost.data
                self._shrink(ghost, end, ghost.hi)
        return before - self.blocks

    def trim(self, most_blocks: int) -> None:
        while self.blocks > max(most_blocks, 0):
            ghost = self._by_age[0]
            if ghost.lo < ghost.hi:
                self._shrink(ghost, ghost.lo, max(ghost.lo, ghost.hi - (self.blocks - most_blocks)))
            if ghost.lo == ghost.hi:
                self._by_age.popleft()

    def _shrink(self, ghost: _Ghost, lo: int, hi: int) -> None:
        self.blocks -= ghost.hi - ghost.lo - (hi - lo)
        ghost.lo, ghost.hi = lo, hi
        if lo == hi:
            ghosts = self._by_lane[ghost.lane]
            ghosts.remove(ghost)
            if not ghosts:
                del self._by_lane[ghost.lane]
