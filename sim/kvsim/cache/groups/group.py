"""Full attention, which is also the base class of the other layer groups. Compiled."""

from mypy_extensions import i64

from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import ENDLESS_TOKENS, Sequence
from kvsim_traces.blocks import Lane


class LayerGroup:
    """Layers that keep the same blocks of a sequence. All groups of a model draw on one pool.

    As it stands this is full attention, which keeps every block. Other kinds override what they do differently.
    """

    def __init__(self, pool: BlockPool, block_size: i64) -> None:
        self.pool = pool
        self.block_size = block_size
        self.count: i64 = 1  # how many groups it stands for
        self.slides = False  # whether a running sequence lets go of the blocks that it has left behind

    def new_table(self, sequence: Sequence, path: list[Lane]) -> BlockTable:
        return BlockTable(sequence.request.index, path, sequence.prompt_tokens)

    def peak_blocks(self, prefill_tokens: i64, final_tokens: i64) -> i64:
        """The most that a sequence holds at once, if it is never preempted."""
        return self.blocks_for(final_tokens)

    def blocks_for(self, tokens: i64) -> i64:
        return (tokens + self.block_size - 1) // self.block_size

    # Looking up.

    def resume_point(self, path: list[Lane], most_blocks: i64) -> i64:
        """The furthest block boundary, up to a limit, from which these layers could resume."""
        return self.pool.cached_end(path, 0, most_blocks)

    def longest_hit(self, table: BlockTable, sequence: Sequence, most_blocks: i64) -> i64:
        """The `resume_point` of a waiting sequence. It also counts the table's `idle_hits`."""
        return self.pool.look_up(table, most_blocks)

    def count_idle_hits(self, table: BlockTable, hit_blocks: i64) -> None:
        self.pool.look_up(table, hit_blocks)

    # Admitting.

    def start_step(self) -> None:
        """The scheduler begins to plan a step."""

    def chunk_end(self, table: BlockTable, sequence: Sequence, start: i64, end: i64) -> i64:
        """Where a chunk of a prefill may end, at the latest. `start` means that the sequence must wait a step."""
        return end

    def blocks_to_admit(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        """The free blocks that it takes to pin the sequence's hit, and then to hold this many tokens."""
        return max(self.blocks_for(tokens) - sequence.hit_blocks, 0) + table.idle_hits

    def blocks_to_reserve(self, table: BlockTable, sequence: Sequence) -> i64:
        """The same for its whole prefill."""
        return self.blocks_to_admit(table, sequence, sequence.tokens)

    def least_blocks_to_admit(self, table: BlockTable, sequence: Sequence) -> i64:
        """What `blocks_to_reserve` stays above, whatever is evicted."""
        return self.blocks_to_reserve(table, sequence)

    def pin_hit(self, table: BlockTable, sequence: Sequence, most_blocks: i64) -> None:
        self.pool.pin(table, most_blocks)

    # Running.

    def blocks_to_grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        """The free blocks that it takes to go on from its `computed_tokens`, and hold this many."""
        return max(self.blocks_for(tokens) - table.end, 0)

    def grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        if (end := self.blocks_for(tokens)) > table.end:
            self.pool.grow(table, end)

    def cache_blocks(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        """Lets others find the full blocks among these tokens."""
        self.pool.cache_blocks(table, tokens // self.block_size)

    def slide_at_tokens(self, table: BlockTable, sequence: Sequence) -> i64:
        """How many tokens must be settled before `slide` has anything to let go of."""
        return ENDLESS_TOKENS

    def blocks_behind(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        """How many blocks `slide` would let go of, with this many tokens settled."""
        return 0

    def slide(self, table: BlockTable, sequence: Sequence) -> None:
        """Before a grant: lets go of the blocks that the sequence's settled tokens have left behind."""

    def shed_after_step(self, table: BlockTable, sequence: Sequence) -> None:
        """Lets go of blocks that a running sequence no longer needs, from its `shed_at_tokens` on."""

    def begin_lone_step(self, table: BlockTable, sequence: Sequence, start: i64, end: i64) -> i64:
        """In sequential mode: readies the next piece of the tokens from `start` to `end`, and says where it ends."""
        return end

    # Releasing, because the sequence has finished or is preempted.

    def release(self, table: BlockTable, sequence: Sequence) -> None:
        self.prepare_release(table, sequence)
        self.pool.announce_release(table)
        self.let_go(table, sequence)

    def prepare_release(self, table: BlockTable, sequence: Sequence) -> None:
        # The answer's blocks are cached only now, which keeps a decode step to integer arithmetic.
        self.cache_blocks(table, sequence, min(sequence.cacheable_tokens, table.end * self.block_size))
        table.output_tokens = sequence.tokens - sequence.prompt_tokens

    def let_go(self, table: BlockTable, sequence: Sequence) -> None:
        self.pool.unpin(table, True)
