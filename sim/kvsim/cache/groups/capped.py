"""Attention under token eviction. Compiled."""

from mypy_extensions import i64

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import Sequence
from kvsim_policies.token_eviction.cap import TokenCap


class CappedAttention(LayerGroup):
    """Keeps a sequence's first blocks and its latest. While it decodes, the oldest of those between are dropped."""

    def __init__(self, pool: BlockPool, cap: TokenCap) -> None:
        super().__init__(pool, cap.block_size)
        self._cap = cap
        self._start_areas: dict[BlockTable, BlockTable] = {}  # the first blocks of the tables that have a gap

    def peak_blocks(self, prefill_tokens: i64, final_tokens: i64) -> i64:
        return self.blocks_for(self._cap.peak_tokens(prefill_tokens, final_tokens))

    def pin_hit(self, table: BlockTable, sequence: Sequence, most_blocks: i64) -> None:
        super().pin_hit(table, sequence, most_blocks)
        sequence.shed_at_tokens = sequence.tokens + 1  # nothing is dropped during a prefill

    def shed_after_step(self, table: BlockTable, sequence: Sequence) -> None:
        pool, cap, settled_tokens = self.pool, self._cap, sequence.settled_tokens
        if blocks := cap.dropped(settled_tokens - sequence.dropped_tokens):
            if table not in self._start_areas:
                pool.cache_blocks(table, min(cap.start_blocks, settled_tokens // self.block_size))
                self._start_areas[table] = pool.split_off(table, cap.start_blocks)
            pool.unpin(pool.split_off(table, table.lo + blocks), False)
            sequence.dropped_tokens += blocks * self.block_size
        sequence.shed_at_tokens = settled_tokens + cap.quiet_tokens(settled_tokens - sequence.dropped_tokens)

    def release(self, table: BlockTable, sequence: Sequence) -> None:
        if table in self._start_areas:
            self.pool.unpin(table, True)  # KV that was computed after a drop is not the prefix's, so it is not cached
            table = self._start_areas.pop(table)
            sequence.dropped_tokens = 0
        super().release(table, sequence)
