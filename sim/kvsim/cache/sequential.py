"""vLLM's pool in the sequential mode: one prompt at a time, with no batching and no latency. Compiled."""

from typing import Final

from kvsim.cache.pool import BlockPool, Hold
from kvsim_traces.blocks import Blocks

UNSERVABLE: Final = -1


class SequentialPool:
    def __init__(self, blocks: Blocks, pool: BlockPool) -> None:
        self.blocks = blocks
        self.pool = pool

    def serve(self, request: int) -> int:
        """The request's hit tokens, or UNSERVABLE if it can never fit."""
        blocks, pool = self.blocks, self.pool
        size, prompt_tokens = blocks.block_size, blocks.prompt_tokens[request]
        tokens = blocks.reusable_tokens(request)
        end = (tokens + size - 1) // size
        if end > pool.capacity:
            return UNSERVABLE
        pool.now_ns = blocks.arrival_ns[request]
        pool.step = request
        hold = Hold(request, blocks.path(request), prompt_tokens)
        pool.pin(hold, (prompt_tokens - 1) // size)  # the last token is always computed
        matched = hits = hold.named
        if pool.states is not None:
            hits = pool.states.deepest(hold.path, matched)
            pool.states.touch(hold.path, hits)
        pool.grow(hold, end)
        pool.name(hold, tokens // size)
        if pool.states is not None:
            pool.states.checkpoint(hold.path, matched, prompt_tokens, hits * size, prompt_tokens)
        hold.output_tokens = blocks.output_tokens[request]
        pool.release(hold)
        return hits * size
