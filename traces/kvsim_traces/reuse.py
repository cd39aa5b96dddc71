"""Every reuse of a block, with its age and its depth in an LRU stack, from one pass over a trace. Compiled.

The stack holds the latest request's blocks on top, head first. So the blocks above a reused one are those that later
requests used last, which a Fenwick tree counts, and those before it that its own last user still owns.
"""

from kvsim_traces.blocks import Blocks, segment_end


class Reuses:
    """A row for each stretch of blocks that a request finds, and that one earlier request used last."""

    def __init__(self, blocks: Blocks) -> None:
        self.request: list[int] = []
        self.earlier: list[int] = []
        self.blocks: list[int] = []
        self.above: list[int] = []  # a cache of more blocks than this still has the stretch's first
        self.distinct_blocks = 0
        self.has_copies = False  # vLLM would cache some block twice, which a stack cannot show
        self._trace = blocks
        self._owned = [0] * (len(blocks.prompt_tokens) + 1)  # the Fenwick tree
        self._users: list[list[int]] = [[] for _ in range(blocks.lane_count)]  # flat (end, request), nearest last

    def add(self, request: int) -> None:
        trace, size = self._trace, self._trace.block_size
        stored, wanted = trace.reusable_tokens(request) // size, (trace.prompt_tokens[request] - 1) // size
        # The last request's partial block took room too, and was given up without a name.
        slack = 1 if request and trace.reusable_tokens(request - 1) % size else 0
        path = trace.path(request)
        taken: list[tuple[int, int]] = []
        last_user, of_last_user = -1, 0
        for index in range(len(path)):
            position, end = path[index].first, segment_end(path, index, stored)
            if end <= position:
                break
            users = self._users[path[index].id]
            while users and position < end:
                user, stop = users[-1], min(users[-2], end)
                if user != last_user:
                    last_user, of_last_user = user, 0
                self.has_copies = self.has_copies or stop > wanted
                if position < wanted:
                    self.request.append(request)
                    self.earlier.append(user)
                    self.blocks.append(min(stop, wanted) - position)
                    self.above.append(self.distinct_blocks - self._owned_up_to(user) + of_last_user + slack)
                of_last_user += stop - position
                taken.append((user, stop - position))
                position = stop
                if stop == users[-2]:
                    users.pop()
                    users.pop()
            users += [end, request]
        for user, count in taken:
            self._own(user, -count)
        self._own(request, stored)

    def _own(self, request: int, blocks: int) -> None:
        self.distinct_blocks += blocks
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


def reuses_of(blocks: Blocks) -> Reuses:
    reuses = Reuses(blocks)
    for request in range(len(blocks.prompt_tokens)):
        reuses.add(request)
    return reuses
