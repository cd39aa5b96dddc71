"""How much of each prompt the requests before it had, counted in tokens and with nothing ever evicted. Compiled."""

from kvsim_base.interrupts import heed_ctrl_c
from kvsim_traces.lanes import NO_LANE


class Prefixes:
    """The prefixes that have been added so far, as an end on each lane."""

    def __init__(self, lane_parent: list[int], lane_start: list[int]) -> None:
        self._parent = lane_parent
        self._start = lane_start
        self._ends: dict[int, int] = {}

    def add(self, lane: int, end: int) -> None:
        """Adds the first tokens of the path that ends on a lane."""
        while lane != NO_LANE:
            if self._start[lane] < end:
                known = self._ends.get(lane, 0)
                self._ends[lane] = max(known, end)
                if known:
                    return
                end = self._start[lane]
            lane = self._parent[lane]

    def longest(self, lane: int, end: int) -> int:
        """Returns how many of the first tokens of that path have been added."""
        while lane != NO_LANE:
            if self._start[lane] < end:
                if lane in self._ends:
                    return min(self._ends[lane], end)
                end = self._start[lane]
            lane = self._parent[lane]
        return 0

    def replay(self, lanes: list[int], ends: list[int], is_query: list[bool]) -> list[int]:
        """Takes a series of calls to `longest` and `add`. Returns what each found, and 0 for an `add`."""
        found = [0] * len(lanes)
        for index, lane in enumerate(lanes):
            if index % 1024 == 0:
                heed_ctrl_c()
            if is_query[index]:
                found[index] = self.longest(lane, ends[index])
            else:
                self.add(lane, ends[index])
        return found


def shared_with(lane_parent: list[int], lane_start: list[int], tip: int, tokens: int) -> list[int]:
    """For each lane, the most tokens that a path which ends on it can share with the first of the path to `tip`."""
    on_path: dict[int, int] = {}
    while tip != NO_LANE:
        on_path[tip] = tokens
        tip, tokens = lane_parent[tip], min(tokens, lane_start[tip])
    shared: list[int] = []
    for lane, parent in enumerate(lane_parent):  # a parent comes before its children
        shared.append(on_path.get(lane, 0 if parent == NO_LANE else min(shared[parent], lane_start[lane])))
    return shared
