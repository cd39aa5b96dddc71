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
    """One request's lookup of a lane's blocks from `start` up to `end`, in a list of that lane's lookups.

    Where all of a lane's remaining lookups go on into one child, its list ends in the child's own. Otherwise the lists
    of a conversation would grow with the square of its turns.
    """

    def __init__(self, lane: i64, request: i64, place: i64, start: i64, end: i64, needs_blocks: i64) -> None:
        self.lane = lane
        self.request = request
        self.place = place  # in the order in which requests are expected
        self.start = start
        self.end = end
        self.needs_blocks = needs_blocks
        self.later: _Use | None = None  # the next use of the lane
        self.further: _Use | None = None  # the next that reaches further

    def further_on(self, lane: i64) -> _Use | None:
        """The uses that a lane shares with its child all leave it at one position, so none reaches further."""
        return self.further if self.lane == lane else None


class Uses:
    """Every lookup of a trace, by lane, in the order in which its requests are expected.

    Without `groups`, a request needs its whole prompt. With them, each group's lanes follow those of the one before.
    """

    def __init__(self, blocks: BlockedTrace, expected: list[Request], groups: list[Needs] | None = None) -> None:
        self.requests = len(blocks.requests)
        self.first: list[_Use | None] = []
        self._shared_ends: list[int] = []  # by lane, where the uses that it shares with a child leave it
        if groups is None:
            ends = [(request.prompt_tokens - 1) // blocks.block_size for request in blocks.requests]
            groups = [Needs([0] * self.requests, ends)]
        for needs in groups:
            self._add_group(blocks, expected, needs)

    def end_on(self, lane: i64, use: _Use) -> i64:
        """Where a use in a lane's list leaves that lane."""
        return use.end if use.lane == lane else i64(self._shared_ends[lane])

    def _add_group(self, blocks: BlockedTrace, expected: list[Request], needs: Needs) -> None:
        offset, size, first = len(self.first), blocks.block_size, self.first
        first += [None] * blocks.lane_count
        self._shared_ends += [0] * blocks.lane_count
        newest_lanes = list(accumulate([request.tip.id for request in expected], max, initial=-1))
        for place in range(len(expected) - 1, -1, -1):
            request = expected[place]
            if place % 256 == 0:
                heed_ctrl_c()
            start, end, newest = needs.starts[request.index], needs.ends[request.index], newest_lanes[place]
            needs_blocks = (request.reusable_tokens + size - 1) // size
            lane: Lane | None = request.tip
            use: _Use | None = None  # of the lane after this one
            while lane is not None and start < end:
                if lane.first < end:
                    if lane.id <= newest:  # no cache has a lane before its first request
                        index = offset + lane.id
                        if use is None or use.later is not first[index]:
                            use = _Use(index, request.index, place, start, end, needs_blocks)
                            self._link(use)
                        elif use.later is None:
                            self._shared_ends[index] = end
                        first[index] = use
                    end = lane.first
                lane = lane.parent

    def _link(self, use: _Use) -> None:
        use.later = further = self.first[use.lane]
        while further is not None and self.end_on(use.lane, further) <= use.end:
            further = further.further_on(use.lane)
        use.further = further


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
        self._uses = uses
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
        use = self._reaching(run.lane.id, self._pending(run.lane), run.hi - 1, run.hi)
        return -self._never if use is None or run.is_copy else -use.place

    def last_change(self, run: Run) -> int:
        """The last position in the run at which the next use differs from the block's before; else `run.lo`."""
        lane, position = run.lane.id, run.lo
        use = self._reaching(lane, self._pending(run.lane), position, run.hi)
        while use is not None and (end := self._uses.end_on(lane, use)) < run.hi:
            position = end
            use = self._reaching(lane, use.further_on(lane), position, run.hi)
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

    def _reaching(self, lane: i64, use: _Use | None, lo: i64, hi: i64) -> _Use | None:
        """The first use from this one on of any block from `lo` up to `hi`, by a request that this cache will serve."""
        while use is not None:
            if self._uses.end_on(lane, use) <= lo:
                use = use.further_on(lane)
            elif use.start >= hi or not self._will_come(use):
                use = use.later
            else:
                break
        return use
