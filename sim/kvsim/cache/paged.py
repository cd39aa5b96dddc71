"""vLLM's KV cache manager. Compiled."""

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.interface import UNSERVABLE, PrefixCache
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.sequence import Sequence
from kvsim_traces.blocks import Request


class PagedCache(PrefixCache):
    """A pool of blocks, and the layer groups that draw on it. What is done to a sequence is done in each group."""

    def __init__(self, pool: BlockPool, groups: list[LayerGroup]) -> None:
        self.pool = pool
        self.groups = groups
        self.block_size = groups[0].block_size

    def serve(self, request: Request) -> int:
        self.pool.step += 1
        self.pool.clock.now_ns = request.arrival_ns
        sequence, tokens = Sequence(request, request.arrival_ns), request.reusable_tokens
        if not self.can_ever_fit(sequence, tokens):
            return UNSERVABLE
        self.arrive(sequence)
        hit_tokens = self.look_up(sequence)
        self.admit(sequence)
        self.grow(sequence, tokens)
        self.cache_blocks(sequence, hit_tokens, tokens)
        sequence.tokens += request.output_tokens
        self.release(sequence)
        return hit_tokens

    def cached_tokens(self, request: Request) -> int:
        return self.look_up(Sequence(request, 0))

    def used_blocks(self) -> int:
        return self.pool.capacity_blocks - self.pool.free_blocks

    def idle_blocks(self) -> int:
        self.pool.expire()
        return self.pool.free_blocks - self.pool.empty_blocks

    def check(self) -> None:
        self.pool.check()

    # The steps of a request's life, for a scheduler.

    def can_ever_fit(self, sequence: Sequence, final_tokens: int) -> bool:
        blocks = 0
        for group in self.groups:
            blocks += group.peak_blocks(sequence.tokens, final_tokens)
        return blocks <= self.pool.capacity_blocks

    def arrive(self, sequence: Sequence) -> None:
        self.pool.requests.arrive(sequence.request, sequence.arrival_ns)

    def look_up(self, sequence: Sequence) -> int:
        """The tokens that the sequence need not compute, which never include its last. Nothing is pinned yet."""
        tables = sequence.tables
        blocks = (sequence.tokens - 1) // self.block_size
        for index, group in enumerate(self.groups):
            if index == len(tables):  # made only now, so that a long queue stays small
                tables.append(group.new_table(sequence))
            blocks = group.longest_hit(tables[index], blocks)
        sequence.hit_blocks = blocks
        return blocks * self.block_size

    def blocks_to_admit(self, sequence: Sequence, tokens: int) -> int:
        """The free blocks that it takes to pin what `look_up` found, and then to hold this many tokens."""
        blocks = 0
        for index, group in enumerate(self.groups):
            blocks += group.blocks_to_admit(sequence.tables[index], sequence, tokens)
        return blocks

    def admit(self, sequence: Sequence) -> None:
        """Pins what `look_up` found."""
        self.pool.requests.admit(sequence.request, sequence.arrival_ns)
        for index, group in enumerate(self.groups):
            group.pin_hit(sequence.tables[index], sequence)
        sequence.allocated_tokens = sequence.hit_blocks * self.block_size
        sequence.cacheable_tokens = 0

    def blocks_to_grow(self, sequence: Sequence, tokens: int) -> int:
        blocks = 0
        for index, group in enumerate(self.groups):
            blocks += group.blocks_to_grow(sequence.tables[index], sequence, tokens)
        return blocks

    def grow(self, sequence: Sequence, tokens: int) -> None:
        """Takes the blocks to hold this many tokens, evicting if need be. The caller has seen that enough are free."""
        for index, group in enumerate(self.groups):
            group.grow(sequence.tables[index], sequence, tokens)
        sequence.allocated_tokens = sequence.tables[0].end * self.block_size

    def cache_blocks(self, sequence: Sequence, from_token: int, to_token: int) -> None:
        """Lets others find the blocks that a chunk of a prefill fills."""
        for index, group in enumerate(self.groups):
            group.cache_blocks(sequence.tables[index], sequence, to_token)

    def shed_after_step(self, sequence: Sequence) -> None:
        for index, group in enumerate(self.groups):
            group.shed_after_step(sequence.tables[index], sequence)

    def release(self, sequence: Sequence) -> None:
        """Lets go of all its blocks. Those that are cached stay, as idle runs, until the policy evicts them."""
        for index, group in enumerate(self.groups):
            group.release(sequence.tables[index], sequence)
        sequence.tables.clear()
