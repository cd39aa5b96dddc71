"""Watches one request's blocks leave the caches, for `kvsim explain --request`. Compiled."""

from typing import Final, NamedTuple

from kvsim_traces.blocks import BlockedTrace, Lane, segment_end

NOBODY: Final = -1
"""In place of a request: the blocks expired, the policy would not keep them, or a whole batch needed the room."""


class Eviction(NamedTuple):
    """A stretch of the watched prompt that left one cache."""

    tier: str
    replica: int | None
    """None for a tier that the fleet shares."""
    layers: str
    start_token: int
    end_token: int
    time_ns: int
    for_request: int


class EvictionWatch:
    """Hears of all that one cache evicts. As it stands it watches nothing."""

    def evicted(self, lane: Lane, lo: int, hi: int, time_ns: int, for_request: int) -> None:
        """The blocks from `lo` up to `hi` are being evicted, of the path on which the last of them is on `lane`."""


class PromptWatch(EvictionWatch):
    """Adds the evictions of one prompt's blocks to a list."""

    def __init__(self, trace: BlockedTrace, request: int, tier: str, replica: int | None, seen: list[Eviction]) -> None:
        watched = trace.requests[request]
        path, blocks = watched.tip.path(), watched.prompt_tokens // trace.block_size
        self._ends = {lane.id: segment_end(path, index, blocks) for index, lane in enumerate(path)}
        self._trace = trace
        self._tier = tier
        self._replica = replica
        self._seen = seen

    def evicted(self, lane: Lane, lo: int, hi: int, time_ns: int, for_request: int) -> None:
        size, end = self._trace.block_size, self._shared_end(lane, lo, hi)
        if end > lo:
            place = self._tier, self._replica, lane.kind
            self._seen.append(Eviction(*place, lo * size, end * size, time_ns, for_request))

    def _shared_end(self, last: Lane, lo: int, hi: int) -> int:
        """Where these blocks stop being the prompt's."""
        lane: Lane | None = last
        while lane is not None and hi > lo:
            original = lane.id % self._trace.lane_count  # a layer group has twins of the trace's lanes
            if lane.id >= 0 and original in self._ends:
                return min(hi, self._ends[original])
            hi, lane = min(hi, lane.first), lane.parent
        return lo
