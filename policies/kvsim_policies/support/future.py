"""When each block is next looked up. Only an `OfflinePolicy` is handed this. Compiled."""

from __future__ import annotations

from itertools import accumulate

from mypy_extensions import i64

from kvsim_base.interrupts import heed_ctrl_c
from kvsim_policies.request import RequestListener
from kvsim_policies.run import Run
from kvsim_traces.blocks import BlockedTrace, Lane, Request


class Needs:
    """By request, where the blocks that it needs of one layer group start and end."""

    def __init__(self, starts: list[int], ends: list[int]) -> None:
        self.starts = starts
        self.ends = ends


class _Use:
    """One request's lookup of a lane's blocks from `start` up to `end`."""

    def __init__(self, request: i64, place: i64, start: i64, end: i64, needs_blocks: i64, later: _Use | None) -> None:
        self.request = request
        self.place = place  # in the order in which requests are expected
        self.start = start
        self.end = end
        self.needs_blocks = needs_blocks
        self.later = later  # the next use of the lane
        while later is not None and later.end <= end:
            later = later.further
        self.further: _Use | None = later  # the next that reaches further


class Uses:
    """Every lookup of a trace, by lane, in the order in which its requests are expected.

    Without `groups`, a request needs its whole prompt. With them, each group's lanes follow those of the one before.
    """

    def __init__(self, blocks: BlockedTrace, expected: list[Request], groups: list[Needs] | None = None) -> None:
        self.requests = len(blocks.requests)
        self.first: list[_Use | None] = []
        if groups is None:
            ends = [(request.prompt_tokens - 1) // blocks.block_size for request in blocks.requests]
            groups = [Needs([0] * self.requests, ends)]
        for needs in groups:
            self.first += _first_uses(blocks, expected, needs)


def _first_uses(blocks: BlockedTrace, expected: list[Request], needs: Needs) -> list[_Use | None]:
    first: list[_Use | None] = [None] * blocks.lane_count
    size = blocks.block_size
    newest_lanes = list(accumulate([request.tip.id for request in expected], max, initial=-1))
    for place in range(len(expected) - 1, -1, -1):
        request = expected[place]
        if place % 1024 == 0:
            heed_ctrl_c()
        start, end = needs.starts[request.index], needs.ends[request.index]
        needs_blocks = (request.reusable_tokens + size - 1) // size
        lane: Lane | None = request.tip
        while lane is not None and start < end:
            if lane.first < end:
                if lane.id <= newest_lanes[place]:  # no cache has a lane before its first request
                    first[lane.id] = _Use(request.index, place, start, end, needs_blocks, first[lane.id])
                end = lane.first
            lane = lane.parent
    return first


class Future(RequestListener):
    """One cache's view of the lookups still to come."""

    def __init__(
        self, uses: Uses, capacity_blocks: int, arrival_ns: list[int], turn: i64 = 0, of_turns: i64 = 1
    ) -> None:
        self._capacity_blocks: i64 = min(capacity_blocks, 1 << 60)
        self._arrival_ns = arrival_ns  # at any replica, and negative until then; the simulation fills it in
        self._turn = turn  # behind a round-robin router it sees every `of_turns`-th request
        self._of_turns = of_turns
        self.may_go_elsewhere = False  # whether to allow for a lookup that is expected here and made at another replica
        self._never = uses.requests
        self._upcoming = uses.first.copy()
        self._is_waiting = [False] * uses.requests
        self._latest: i64 = -1  # of the requests admitted here, the last to have arrived
        self._latest_ns: i64 = -1

    def arrive(self, request: Request, arrival_ns: int) -> None:
        self._is_waiting[request.index] = True

    def admit(self, request: Request, arrival_ns: int) -> None:
        self._is_waiting[request.index] = False
        if not self._is_past(request.index):
            self._latest, self._latest_ns = request.index, self._arrival_ns[request.index]

    def urgency(self, run: Run) -> int:
        """Minus the place of the next request to look up the run's last block, or of one after the last."""
        use = self._reaching(self._pending(run.lane), run.hi - 1, run.hi)
        return -self._never if use is None or run.is_copy else -use.place

    def last_change(self, run: Run) -> int:
        """The last position in the run at which the next use differs from the block's before; else `run.lo`."""
        position = run.lo
        use = self._reaching(self._pending(run.lane), position, run.hi)
        while use is not None and use.end < run.hi:
            position = use.end
            use = self._reaching(use.further, position, run.hi)
        return position if use is None or use.start <= position else use.start

    def _is_past(self, request: i64) -> bool:
        """Whether it has been admitted here, or has gone elsewhere while a later arrival was admitted here."""
        arrival_ns: i64 = self._arrival_ns[request]
        came_by_then = request <= self._latest if arrival_ns == self._latest_ns else arrival_ns < self._latest_ns
        return came_by_then and arrival_ns >= 0 and not self._is_waiting[request]

    def _will_come(self, use: _Use) -> bool:
        is_for_here = use.needs_blocks <= self._capacity_blocks and use.request % self._of_turns == self._turn
        return is_for_here and not self._is_past(use.request)

    def _pending(self, lane: Lane) -> _Use | None:
        if lane.id < 0:
            return None
        use = self._upcoming[lane.id]
        while use is not None and self._is_past(use.request):
            use = use.later
        self._upcoming[lane.id] = use
        return use

    def _reaching(self, use: _Use | None, lo: i64, hi: i64) -> _Use | None:
        """The first use from this one on of any block from `lo` up to `hi`, by a request that this cache will serve."""
        while use is not None:
            if use.end <= lo:
                use = use.further
            elif use.start >= hi or not self._will_come(use):
                use = use.later
            else:
                break
        return use
