"""vLLM's KV cache manager. Compiled."""

from mypy_extensions import i64

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.interface import UNSERVABLE, PrefixCache
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import NO_TABLE, Sequence
from kvsim_traces.blocks import Lane, Request


class PagedCache(PrefixCache):
    """Takes a sequence through its life in a pool: look up, admit, grow, cache blocks, release.

    The layer group says which blocks that takes.
    """

    def __init__(self, group: LayerGroup) -> None:
        self.group = group
        self.pool = group.pool
        self.block_size = group.block_size

    def serve(self, request: Request) -> int:
        sequence, tokens = Sequence(request, request.arrival_ns), request.reusable_tokens
        self.pool.step += 1
        self.pool.clock.now_ns = request.arrival_ns
        if not self.can_ever_fit(sequence, tokens):
            return UNSERVABLE
        self.arrive(sequence)
        hit_tokens = self.admit(sequence)
        self.compute(sequence, hit_tokens, tokens)
        sequence.tokens += request.output_tokens
        self.release(sequence)
        return hit_tokens

    def compute(self, sequence: Sequence, start: i64, final_tokens: i64) -> None:
        """Takes and caches the blocks of a sequence that runs alone, from one token up to another."""
        while start < final_tokens:
            sequence.computed_tokens = sequence.settled_tokens = start
            end = self.group.begin_lone_step(sequence.table, sequence, start, final_tokens)
            self.grow(sequence, end)
            self.cache_blocks(sequence, start, end)
            start = end
        sequence.settled_tokens = final_tokens

    def cached_tokens(self, request: Request, path: list[Lane]) -> int:
        return self.group.resume_point(path, (request.prompt_tokens - 1) // self.block_size) * self.block_size

    def used_blocks(self) -> int:
        return self.pool.capacity_blocks - self.pool.free_blocks

    def idle_blocks(self) -> int:
        self.pool.expire()
        return self.pool.free_blocks - self.pool.empty_blocks

    def check(self) -> None:
        self.pool.check()

    # The steps of a request's life, for a scheduler.

    def can_ever_fit(self, sequence: Sequence, final_tokens: i64, spare_tokens: i64 = 0) -> bool:
        """Whether it fits the pool alone, with room to spare beyond its tokens at all times."""
        peak_blocks = self.group.peak_blocks(sequence.tokens + spare_tokens, final_tokens + spare_tokens)
        return peak_blocks <= self.pool.capacity_blocks

    def arrive(self, sequence: Sequence) -> None:
        self.pool.requests.arrive(sequence.request, sequence.arrival_ns)

    def look_up(self, sequence: Sequence) -> i64:
        """The tokens that the sequence would not have to compute. Nothing is pinned yet."""
        most_blocks = sequence.most_hit_blocks(self.block_size)
        sequence.hit_blocks = self.group.longest_hit(self._open(sequence), sequence, most_blocks)
        return sequence.hit_blocks * self.block_size

    def blocks_to_admit(self, sequence: Sequence, tokens: i64) -> i64:
        """The free blocks that it takes to pin what `look_up` found, and then to hold this many tokens."""
        return self.group.blocks_to_admit(sequence.table, sequence, tokens)

    def blocks_to_reserve(self, sequence: Sequence) -> i64:
        """The same for its whole prefill."""
        return self.group.blocks_to_reserve(sequence.table, sequence)

    def chunk_tokens_from(self, sequence: Sequence, start: i64, tokens: i64) -> i64:
        """How many of the tokens that a prefill is offered it can take. 0 means that it must wait a step."""
        return self.group.chunk_end(sequence.table, sequence, start, start + tokens) - start

    def admit(self, sequence: Sequence) -> i64:
        """Pins what `look_up` would find, and returns the same."""
        table = self._open(sequence)
        self.pool.requests.admit(sequence.request, sequence.arrival_ns)
        self.group.pin_hit(table, sequence, sequence.most_hit_blocks(self.block_size))
        sequence.hit_blocks = table.end
        sequence.allocated_tokens = sequence.hit_blocks * self.block_size
        return sequence.allocated_tokens

    def blocks_to_grow(self, sequence: Sequence, tokens: i64) -> i64:
        return self.group.blocks_to_grow(sequence.table, sequence, tokens)

    def most_blocks_to_decode(self, tokens: i64) -> i64:
        """A quick upper limit on `blocks_to_grow`, for any sequence that adds this many tokens."""
        return (tokens // self.block_size + 1) * self.group.count

    def grow(self, sequence: Sequence, tokens: i64) -> None:
        """Takes the blocks to hold this many tokens, evicting if need be. The caller has seen that enough are free."""
        self.group.grow(sequence.table, sequence, tokens)
        sequence.allocated_tokens = sequence.table.end * self.block_size

    def cache_blocks(self, sequence: Sequence, from_token: i64, to_token: i64) -> None:
        """Lets others find the blocks that a chunk of a prefill fills."""
        self.group.cache_blocks(sequence.table, sequence, to_token)

    def slide(self, sequence: Sequence) -> None:
        if sequence.settled_tokens >= sequence.slide_at_tokens:
            self.group.slide(sequence.table, sequence)

    def shed_after_step(self, sequence: Sequence) -> None:
        self.group.shed_after_step(sequence.table, sequence)

    def release(self, sequence: Sequence) -> None:
        """Lets go of all its blocks. Those that are cached stay, as idle runs, until the policy evicts them."""
        self.group.release(sequence.table, sequence)
        sequence.table = NO_TABLE

    def _open(self, sequence: Sequence) -> BlockTable:
        if sequence.table is NO_TABLE:  # made only now, so that a long queue stays small
            sequence.table = self.group.new_table(sequence, sequence.path())
        return sequence.table
