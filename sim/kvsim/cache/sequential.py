"""The sequential mode: one prompt at a time, with no batching and no latency. Compiled."""

from typing import Final

from kvsim.cache.pool import BlockPool, Hold
from kvsim_traces.blocks import Blocks

UNSERVABLE: Final = -1


class Sequential:
    """An engine that finishes each request before it looks at the next."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks

    def replay(self, start: int, stop: int) -> list[int]:
        """The hit tokens of these requests. Feed a trace in slices: compiled code hears no Ctrl-C."""
        return [self.serve(request) for request in range(start, stop)]

    def serve(self, request: int) -> int:
        """The request's hit tokens, or UNSERVABLE if it can never fit."""
        raise NotImplementedError


class SequentialPool(Sequential):
    def __init__(self, blocks: Blocks, pool: BlockPool) -> None:
        super().__init__(blocks)
        self.pool = pool

    def serve(self, request: int) -> int:
        blocks, pool = self.blocks, self.pool
        size = blocks.block_size
        tokens = blocks.reusable_tokens(request)
        end = (tokens + size - 1) // size
        if end > pool.capacity:
            return UNSERVABLE
        pool.now_ns = blocks.arrival_ns[request]
        pool.step = request
        hold = Hold(request, blocks.path(request))
        pool.pin(hold, (blocks.prompt_tokens[request] - 1) // size)  # the last token is always computed
        hit_tokens = hold.named * size
        pool.grow(hold, end)
        pool.name(hold, tokens // size)
        pool.release(hold)
        return hit_tokens
