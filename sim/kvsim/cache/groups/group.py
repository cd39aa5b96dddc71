"""Full attention, which is also the base class of the other layer groups. Compiled."""

from mypy_extensions import i64

from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import Sequence


class LayerGroup:
    """Layers that keep the same blocks of a sequence. All groups of a model draw on one pool.

    As it stands this is full attention, which keeps every block. Other kinds override what they do differently.
    """

    def __init__(self, pool: BlockPool, block_size: i64) -> None:
        self.pool = pool
        self.block_size = block_size

    def new_table(self, sequence: Sequence) -> BlockTable:
        return BlockTable(sequence.request.index, sequence.path(), sequence.prompt_tokens)

    def peak_blocks(self, prefill_tokens: i64, final_tokens: i64) -> i64:
        """The most that a sequence holds at once, if it is never preempted."""
        return self.blocks_for(final_tokens)

    def longest_hit(self, table: BlockTable, most_blocks: i64) -> i64:
        """The furthest block boundary, up to a limit, from which these layers could resume."""
        return self.pool.look_up(table, most_blocks)

    def blocks_to_admit(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        """The free blocks that it takes to pin the sequence's hit, and then to hold this many tokens."""
        return max(self.blocks_for(tokens) - sequence.hit_blocks, 0) + table.idle_hits

    def pin_hit(self, table: BlockTable, sequence: Sequence, most_blocks: i64) -> None:
        self.pool.pin(table, most_blocks)

    def blocks_to_grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        """The free blocks that it takes to hold this many tokens."""
        return max(self.blocks_for(tokens) - table.end, 0)

    def grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        if (end := self.blocks_for(tokens)) > table.end:
            self.pool.grow(table, end)

    def cache_blocks(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        """Lets others find the full blocks among these tokens."""
        self.pool.cache_blocks(table, tokens // self.block_size)

    def shed_after_step(self, table: BlockTable, sequence: Sequence) -> None:
        """Lets go of blocks that a running sequence no longer needs, from its `shed_at_tokens` on."""

    def release(self, table: BlockTable, sequence: Sequence) -> None:
        """Lets go of all of the table's blocks, because the sequence has finished or is preempted."""
        self.prepare_release(table, sequence)
        self.pool.release(table)

    def prepare_release(self, table: BlockTable, sequence: Sequence) -> None:
        # The answer's blocks are cached only now, which keeps a decode step to integer arithmetic.
        self.pool.cache_blocks(table, min(sequence.cacheable_tokens // self.block_size, table.end))
        table.output_tokens = sequence.tokens - sequence.prompt_tokens

    def blocks_for(self, tokens: i64) -> i64:
        return (tokens + self.block_size - 1) // self.block_size
