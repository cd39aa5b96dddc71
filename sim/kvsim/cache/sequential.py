"""vLLM's pool in the sequential mode: one prompt at a time, with no batching and no latency. Compiled."""

from typing import Final

from kvsim.cache.offload import Offload
from kvsim.cache.pool import BlockPool, BlockTable
from kvsim_traces.blocks import Request

UNSERVABLE: Final = -1


class SequentialPool:
    def __init__(self, block_size: int, pool: BlockPool, offload: Offload | None = None) -> None:
        self.block_size = block_size
        self.pool = pool
        self.offload = offload
        self.cpu_hit_tokens: dict[int, int] = {}  # by request
        self.disk_hit_tokens: dict[int, int] = {}

    def serve(self, request: Request) -> int:
        """The request's hit tokens, or UNSERVABLE if it can never fit."""
        pool, size = self.pool, self.block_size
        prompt_tokens, tokens = request.prompt_tokens, request.reusable_tokens
        end = (tokens + size - 1) // size
        pool.step += 1
        if end > pool.capacity:
            return UNSERVABLE
        pool.now_ns = request.arrival_ns
        hold = BlockTable(request.index, request.tip.path(), prompt_tokens)
        hold.output_tokens = request.output_tokens
        pool.pin(hold, (prompt_tokens - 1) // size)  # the last token is always computed
        if self.offload is not None:
            return self._serve_with_tiers(self.offload, hold, tokens)
        matched = hits = hold.named
        if pool.states is not None:
            hits = pool.states.deepest(hold.path, matched)
            pool.states.touch(hold.path, hits)
        pool.grow(hold, end)
        pool.name(hold, tokens // size)
        if pool.states is not None:
            pool.states.checkpoint(hold.path, matched, prompt_tokens, hits * size, prompt_tokens)
        pool.release(hold)
        return hits * size

    def _serve_with_tiers(self, offload: Offload, hold: BlockTable, tokens: int) -> int:
        pool, size = self.pool, self.block_size
        found = offload.find(hold.path, hold.named, (hold.prompt_tokens - 1) // size)
        stay = offload.admit(hold, found)
        pool.grow(hold, (tokens + size - 1) // size)
        offload.load(stay, found)
        offload.land_all()
        pool.name(hold, tokens // size)
        offload.write_through(stay, tokens // size)
        offload.leave(stay)
        offload.land_all()
        offload.spill()
        offload.land_all()
        self.cpu_hit_tokens[hold.request] = (found.cpu - found.gpu) * size
        self.disk_hit_tokens[hold.request] = (found.disk - found.cpu) * size
        return found.disk * size
