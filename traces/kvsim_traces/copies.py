"""Lanes for copies of a trace's conversations, which share with each other only what different conversations share."""

from kvsim_traces.columns import TraceColumns
from kvsim_traces.lanes import NO_LANE


class CopiedLanes:
    """Starts as the lanes of a canonical trace, and grows by those of each copy. `owner` is each request's session."""

    def __init__(self, trace: TraceColumns, owner: list[int]) -> None:
        self.parent: list[int] = trace.lane_parent.tolist()
        self.start: list[int] = trace.lane_start.tolist()
        self._tips: list[int] = trace.tip.tolist()
        self._ends: list[int] = trace.known_tokens.tolist()
        self._shared_end = self._shared_ends(owner)

    def copy(self, requests: list[int]) -> list[int]:
        """Makes a fresh copy of one conversation's requests, and returns their tips."""
        twins: dict[int, int] = {}
        return [self._twin(self._tips[request], self._ends[request], twins) for request in requests]

    def _twin(self, lane: int, end: int, twins: dict[int, int]) -> int:
        """Returns the copy's lane for the token before `end`, and makes those on the way to it that are missing."""
        missing = []
        while lane != NO_LANE and end > self._shared_end[lane] and lane not in twins:
            missing.append(lane)
            if self._shared_end[lane] > self.start[lane]:  # the twin forks from the lane's own shared part
                end = self._shared_end[lane]
            else:
                lane, end = self.parent[lane], self.start[lane]
        twin = twins[lane] if lane != NO_LANE and end > self._shared_end[lane] else lane
        for original in reversed(missing):
            self.parent.append(twin)
            self.start.append(self._shared_end[original])
            twin = twins[original] = len(self.parent) - 1
        return twin

    def _shared_ends(self, owner: list[int]) -> list[int]:
        """Returns how far two conversations or more go along each lane. That is its start if only one uses it."""
        reach: list[dict[int, int]] = [{} for _ in self.parent]  # by lane and conversation
        for conversation, lane, end in zip(owner, self._tips, self._ends, strict=True):
            reach[lane][conversation] = max(reach[lane].get(conversation, 0), end)
        shared_ends = list(self.start)
        for lane in reversed(range(len(reach))):  # children come after their parents
            furthest = sorted(reach[lane], key=reach[lane].__getitem__)[-2:]
            if len(furthest) == 2:
                shared_ends[lane] = reach[lane][furthest[0]]
            if (parent := self.parent[lane]) != NO_LANE:
                reach[parent] |= {one: max(reach[parent].get(one, 0), self.start[lane]) for one in furthest}
        return shared_ends
