"""Every reuse of a block, with its age and its depth in an LRU stack, from one pass over a trace. Compiled.

The stack holds the latest request's blocks on top, head first. So the blocks above a reused one are those that later
requests used last, which a Fenwick tree counts, and those before it that its own last user still owns.
"""

from kvsim_base.interrupts import heed_ctrl_c
from kvsim_traces.blocks import BlockedTrace, Request, segment_end


class Reuses:
    """A row for each stretch of blocks that a request finds, and that one earlier request used last."""

    def __init__(self, blocks: BlockedTrace) -> None:
        self.request: list[int] = []
        self.earlier: list[int] = []
        self.blocks: list[int] = []
        self.above: list[int] = []  # a cache of more blocks than this still has the stretch's first
        self.distinct_blocks = 0
        self.longest_blocks = 0
        self.finds_copies = False  # some request looks up a block that vLLM would have cached twice
        self._trace = blocks
        self._height = 0
        self._owned = [0] * (len(blocks.requests) + 1)  # the Fenwick tree
        self._users: list[list[int]] = [[] for _ in range(blocks.lane_count)]  # flat (end, request), nearest last
        self._copied_from: dict[int, int] = {}  # by lane

    def add(self, request: Request) -> None:
        size = self._trace.block_size
        tokens, wanted = request.reusable_tokens, (request.prompt_tokens - 1) // size
        self.longest_blocks = max(self.longest_blocks, (tokens + size - 1) // size)
        first_row = len(self.request)
        path = request.tip.path()
        for index in range(len(path)):
            lane, end = path[index], segment_end(path, index, tokens // size)
            if lane.first < end:
                self._use(request.index, lane.id, lane.first, min(end, wanted), end)
        for row in range(first_row, len(self.request)):
            self._own(self.earlier[row], -self.blocks[row])
        self._own(request.index, tokens // size)

    def _use(self, request: int, lane: int, position: int, wanted: int, end: int) -> None:
        """Looks up a lane's blocks before `wanted`, and stores those before `end`."""
        users = self._users[lane]
        self.distinct_blocks += max(end - (users[0] if users else position), 0)
        self.finds_copies = self.finds_copies or self._copied_from.get(lane, wanted) < wanted
        while users and position < wanted:
            stop = min(users[-2], wanted)
            self._record(request, users[-1], stop - position)
            position = stop
            if stop == users[-2]:
                users.pop()
                users.pop()
        if users and position < end:  # the rest is stored though it is there: the originals keep their places
            self._copied_from[lane] = min(self._copied_from.get(lane, position), position)
            if end > users[0]:
                users[:0] = [end, request]
            end = position
        users += [end, request]

    def _record(self, request: int, user: int, blocks: int) -> None:
        trace = self._trace
        if blocks == 0:
            return
        if self.request and self.request[-1] == request and self.earlier[-1] == user:
            self.blocks[-1] += blocks
            return
        # The last request's partial block took room too, and was given up without a name.
        slack = 1 if trace.requests[request - 1].reusable_tokens % trace.block_size else 0
        self.request.append(request)
        self.earlier.append(user)
        self.blocks.append(blocks)
        self.above.append(self._height - self._owned_up_to(user) + slack)

    def _own(self, request: int, blocks: int) -> None:
        self._height += blocks
        slot = request + 1
        while slot < len(self._owned):
            self._owned[slot] += blocks
            slot += slot & -slot

    def _owned_up_to(self, request: int) -> int:
        total, slot = 0, request + 1
        while slot > 0:
            total += self._owned[slot]
            slot -= slot & -slot
        return total


def reuses_of(blocks: BlockedTrace) -> Reuses:
    reuses = Reuses(blocks)
    for request in blocks.requests:
        if request.index % 1024 == 0:
            heed_ctrl_c()
        reuses.add(request)
    return reuses
