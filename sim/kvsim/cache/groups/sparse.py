"""What window and recurrent layers share: they need only the blocks just before a position. Compiled."""

from typing import Final, cast

from mypy_extensions import i64, mypyc_attr

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import ENDLESS_TOKENS, Sequence
from kvsim_traces.blocks import Lane

KEEP_ALL: Final = -1
"""In place of a retention interval: every block is cached."""


@mypyc_attr(acyclic=True)
class SparseTable(BlockTable):
    """A table with gaps. It holds nothing before `lo`, and has decided up to `cached` which blocks to cache."""

    def __init__(self, request: int, path: list[Lane], prompt_tokens: int) -> None:
        super().__init__(request, path, prompt_tokens)
        self.stretches: list[BlockTable] = []  # its cached blocks, in order
        self.uncached_blocks: i64 = 0


class SparseGroup(LayerGroup):
    """Caches only the blocks that it takes to resume at a *kept boundary*, and lets go of those left behind.

    Kept boundaries are the prompt's end, the junction, and the multiples of the retention interval if that is not 0.
    """

    def __init__(self, pool: BlockPool, block_size: i64, interval_blocks: i64) -> None:
        super().__init__(pool, block_size)
        self.interval_blocks = interval_blocks

    def needed_from(self, tokens: i64) -> i64:
        """The first block that a sequence needs once this many of its tokens are computed."""
        raise NotImplementedError

    def new_table(self, sequence: Sequence, path: list[Lane]) -> BlockTable:
        return SparseTable(sequence.request.index, path, sequence.prompt_tokens)

    def resume_point(self, path: list[Lane], most_blocks: i64) -> i64:
        while (end := self.pool.last_cached_end(path, most_blocks)) > 0:
            most_blocks = self.pool.cached_end(path, self.needed_from(end * self.block_size), end)
            if most_blocks == end:
                return end
        return 0

    def count_idle_hits(self, table: BlockTable, hit_blocks: i64) -> None:
        table.cached = self.needed_from(hit_blocks * self.block_size)
        self.pool.look_up(table, hit_blocks)
        table.cached = 0

    def least_blocks_to_admit(self, table: BlockTable, sequence: Sequence) -> i64:
        return 0

    def pin_hit(self, table: BlockTable, sequence: Sequence, most_blocks: i64) -> None:
        """The table ends short of the hit if the rest is to be loaded from a lower tier."""
        table.lo = table.cached = table.end = self.needed_from(most_blocks * self.block_size)
        if table.lo < most_blocks:
            stretch = BlockTable(table.request, table.path, table.prompt_tokens, table.lo)
            self.pool.pin(stretch, most_blocks)
            if stretch.runs:
                table.cached = table.end = stretch.end
                sparse(table).stretches.append(stretch)

    def let_go(self, table: BlockTable, sequence: Sequence) -> None:
        own = sparse(table)
        while own.stretches:
            self.pool.unpin(own.stretches.pop(), True)
        self.give_back(own, own.uncached_blocks)

    def next_kept_boundary(self, sequence: Sequence, position: i64) -> i64:
        """The first after a position. Both count blocks."""
        interval = self.interval_blocks
        if interval == KEEP_ALL:
            return position + 1
        boundary = (position // interval + 1) * interval if interval else ENDLESS_TOKENS
        same_prompt = (sequence.prompt_tokens - 1) // self.block_size
        longer_prompt = sequence.prompt_tokens // self.block_size
        if position < longer_prompt:
            boundary = min(boundary, same_prompt if position < same_prompt else longer_prompt)
        return min(boundary, sequence.junction_blocks) if position < sequence.junction_blocks else boundary

    def take(self, table: SparseTable, blocks: i64) -> None:
        self.pool.take(blocks, table.request)
        table.uncached_blocks += blocks

    def give_back(self, table: SparseTable, blocks: i64) -> None:
        self.pool.give_back(blocks)
        table.uncached_blocks -= blocks

    def cache_stretch(self, table: SparseTable, lo: i64, hi: i64) -> None:
        stretch = BlockTable(table.request, table.path, table.prompt_tokens, lo)
        stretch.end = hi
        self.pool.cache_blocks(stretch, hi)
        table.stretches.append(stretch)
        table.uncached_blocks -= hi - lo


def sparse(table: BlockTable) -> SparseTable:
    return cast(SparseTable, table)
