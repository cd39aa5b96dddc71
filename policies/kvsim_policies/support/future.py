"""When each block is next looked up. Only an `OfflinePolicy` is handed this. Compiled."""

from __future__ import annotations

from itertools import accumulate

from kvsim_base.interrupts import heed_ctrl_c
from kvsim_policies.run import Run
from kvsim_traces.blocks import BlockedTrace, Lane


class _Use:
    """One request's lookup of a lane's blocks up to `end`."""

    def __init__(self, request: int, end: int, needs_blocks: int, later: _Use | None) -> None:
        self.request = request
        self.end = end
        self.needs_blocks = needs_blocks
        self.later = later  # the next use of the lane
        while later is not None and later.end <= end:
            later = later.further
        self.further: _Use | None = later  # the next that reaches further


class Uses:
    """Every lookup of a trace, by lane. Built once, and shared by all simulations of it."""

    def __init__(self, blocks: BlockedTrace) -> None:
        self.requests = len(blocks.requests)
        self.first: list[_Use | None] = [None] * blocks.lane_count
        size = blocks.block_size
        newest_lanes = list(accumulate([request.tip.id for request in blocks.requests], max, initial=-1))
        for request in reversed(blocks.requests):
            if request.index % 1024 == 0:
                heed_ctrl_c()
            end = (request.prompt_tokens - 1) // size
            needs_blocks = (request.reusable_tokens + size - 1) // size
            lane: Lane | None = request.tip
            while lane is not None:
                if lane.first < end:
                    if lane.id <= newest_lanes[request.index]:  # no cache has a lane before its first request
                        self.first[lane.id] = _Use(request.index, end, needs_blocks, self.first[lane.id])
                    end = lane.first
                lane = lane.parent


class Future:
    """One cache's view of the lookups still to come."""

    def __init__(self, uses: Uses, capacity_blocks: int, turn: int = 0, of_turns: int = 1) -> None:
        self._turn = turn  # behind a round-robin router it sees every `of_turns`-th request
        self._of_turns = of_turns
        self.admitted = -1  # the latest request that has made its lookup; the cache keeps this current
        self._never = uses.requests
        self._upcoming = uses.first.copy()
        self._capacity_blocks = capacity_blocks

    def urgency(self, run: Run) -> int:
        """Minus the next request to look up the run's last block; minus the number of requests if none will."""
        use = self._reaching(self._pending(run.lane), run.hi - 1)
        return -self._never if use is None or run.is_copy else -use.request

    def last_change(self, run: Run) -> int:
        """The last position in the run at which the next use differs from the block's before; else `run.lo`."""
        position = run.lo
        use = self._reaching(self._pending(run.lane), position)
        while use is not None and use.end < run.hi:
            position = use.end
            use = self._reaching(use.further, position)
        return position

    def _pending(self, lane: Lane) -> _Use | None:
        if lane.id < 0:
            return None
        use = self._upcoming[lane.id]
        while use is not None and use.request <= self.admitted:
            use = use.later
        self._upcoming[lane.id] = use
        return use

    def _reaching(self, use: _Use | None, position: int) -> _Use | None:
        """The first use from this one on that covers the position, by a request that this cache will serve."""
        while use is not None:
            if use.end <= position:
                use = use.further
            elif use.needs_blocks > self._capacity_blocks or use.request % self._of_turns != self._turn:
                use = use.later
            else:
                break
        return use
