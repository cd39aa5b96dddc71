"""Finds cached blocks by name. Compiled."""

from mypy_extensions import i64

from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane, index_at, segment_end


class RunIndex:
    """The runs of each lane, sorted by first position. Runs overlap where a block is cached twice."""

    def __init__(self) -> None:
        self.lanes: dict[Lane, list[Run]] = {}

    def add(self, run: Run) -> bool:
        """Whether its lane had runs before."""
        runs = self.lanes.get(run.lane)
        if runs is None:
            self.lanes[run.lane] = [run]
            return False
        slot = _first_from(runs, run.lo + 1)
        if slot and runs[slot - 1].hi > run.lo:
            runs[slot - 1]._may_overlap = True
        run._may_overlap = slot < len(runs) and runs[slot].lo < run.hi
        runs.insert(slot, run)
        return True

    def has_original(self, run: Run) -> bool:
        """Whether one older run holds all of this run's blocks."""
        for other in self.lanes[run.lane]:
            if other is run:
                break
            if other.hi >= run.hi:
                return True
        return False

    def find(self, lane: Lane, position: int) -> Run | None:
        runs = self.lanes.get(lane)
        return None if runs is None else Cursor().find(runs, position, position + 1)

    def last_end(self, path: list[Lane], limit: int) -> int:
        """Where the last of a path's blocks before a limit ends, or 0."""
        for index in range(index_at(path, limit - 1), -1, -1):
            runs = self.lanes.get(path[index])
            if runs is not None:
                stop, end = segment_end(path, index, limit), 0
                for slot in range(_first_from(runs, stop)):
                    end = max(end, runs[slot].hi)
                if end:
                    return min(end, stop)
        return 0

    def next_start(self, lane: Lane, position: int, limit: int) -> int:
        """Where the first run after a position starts, or `limit` if that is sooner."""
        runs = self.lanes.get(lane, [])
        slot = _first_from(runs, position + 1)
        return min(runs[slot].lo, limit) if slot < len(runs) else limit

    def remove(self, run: Run) -> None:
        runs = self.lanes[run.lane]
        if len(runs) == 1:
            del self.lanes[run.lane]
            return
        slot = _first_from(runs, run.lo)
        while runs[slot] is not run:
            slot += 1
        runs.pop(slot)

    def move_start(self, run: Run, lo: int) -> None:
        """Moves a run's start further on."""
        if not run._may_overlap:  # its place in the lane stays
            run._lo = lo
        else:
            self.remove(run)
            run._lo = lo
            self.add(run)


class Cursor:
    """Walks up one lane's runs as vLLM's lookup does: of two copies of a block, the earlier cached is found."""

    def __init__(self) -> None:
        self.slot: i64 = 0  # no run before this one reaches the position
        self.stop = 0  # where the run that was found last stops being the one to find

    def find(self, runs: list[Run], position: int, limit: int) -> Run | None:
        slot = self.slot
        while slot < len(runs) and runs[slot].hi <= position:
            slot += 1
        self.slot = slot
        if slot == len(runs) or runs[slot].lo > position:
            return None
        found = runs[slot]
        stop = min(found.hi, limit)
        slot += 1
        while slot < len(runs) and runs[slot].lo < stop:
            copy = runs[slot]
            if copy.born < found.born and copy.hi > position:
                if copy.lo <= position:
                    found = copy
                    stop = min(copy.hi, limit)
                else:
                    stop = copy.lo
            slot += 1
        self.stop = stop
        return found


def _first_from(runs: list[Run], position: int) -> i64:
    """The slot of the first run that starts at or after a position."""
    lo: i64 = 0
    hi: i64 = len(runs)
    while lo < hi:
        middle = (lo + hi) >> 1
        if runs[middle].lo < position:
            lo = middle + 1
        else:
            hi = middle
    return lo
