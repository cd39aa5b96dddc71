"""Attention layers that see only the latest tokens. Compiled."""

from mypy_extensions import i64

from kvsim.cache.groups.sparse import KEEP_ALL, SparseGroup, SparseTable, sparse
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import Sequence
from kvsim_traces.blocks import Lane


class SlidingWindow(SparseGroup):
    """Takes blocks for a whole chunk of a prefill, and lets go of them once the window has passed."""

    def __init__(
        self, pool: BlockPool, block_size: i64, interval_blocks: i64, span_tokens: i64, in_flight_tokens: i64
    ) -> None:
        super().__init__(pool, block_size, interval_blocks)
        self.span_tokens = span_tokens
        self._most_blocks = self.blocks_for(span_tokens - 1 + in_flight_tokens) + 1

    def needed_from(self, tokens: i64) -> i64:
        return max(tokens - self.span_tokens + 1, 0) // self.block_size

    def peak_blocks(self, prefill_tokens: i64, final_tokens: i64) -> i64:
        return min(self.blocks_for(final_tokens), self._most_blocks)

    def blocks_to_reserve(self, table: BlockTable, sequence: Sequence) -> i64:
        return self.least_blocks_to_admit(table, sequence) + table.idle_hits

    def least_blocks_to_admit(self, table: BlockTable, sequence: Sequence) -> i64:
        """vLLM subtracts the whole hit, and not only the part of it that the window holds."""
        return max(min(self.blocks_for(sequence.tokens), self._most_blocks) - sequence.hit_blocks, 0)

    def grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        if (end := self.blocks_for(tokens)) > table.end:
            self.take(sparse(table), end - table.end)
            table.end = end

    def cache_blocks(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        position: i64 = table.cached
        hi = min(tokens // self.block_size, table.end)
        while position < hi:
            boundary = self.next_kept_boundary(sequence, position)
            start = end = max(position, self.needed_from(boundary * self.block_size))
            while end < hi and self.needed_from(boundary * self.block_size) <= end:  # windows that touch make one run
                end = hi if self.interval_blocks == KEEP_ALL else min(boundary, hi)
                boundary = self.next_kept_boundary(sequence, end)
            if start < end:
                self.cache_stretch(sparse(table), start, end)
            position = end
        table.cached = max(table.cached, hi)

    def slide_at_tokens(self, table: BlockTable, sequence: Sequence) -> i64:
        return (table.lo + 1) * self.block_size + self.span_tokens - 1

    def blocks_behind(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        return max(self.needed_from(tokens) - table.lo, 0)

    def slide(self, table: BlockTable, sequence: Sequence) -> None:
        lo = self.needed_from(sequence.settled_tokens)
        if lo > table.lo:
            self.cache_blocks(table, sequence, lo * self.block_size)
            own = sparse(table)
            self.give_back(own, lo - table.lo - self._unpin_before(own, lo))
            table.lo = lo

    def _unpin_before(self, table: SparseTable, position: i64) -> i64:
        """Lets go of the cached blocks before a position, last first, and returns how many they were."""
        stretches = table.stretches
        count: i64 = 0
        while count < len(stretches) and stretches[count].lo < position:
            count += 1
        blocks: i64 = 0
        while count:
            count -= 1
            stretch = stretches[count]
            front = self.pool.split_off(stretch, position) if position < stretch.end else stretches.pop(count)
            blocks += front.end - front.lo
            self.pool.unpin(front, True)
        return blocks


class ChunkedAttention(SlidingWindow):
    """Sees the tokens since the last multiple of its span, as Llama 4's local layers do. It caches every block."""

    def __init__(self, pool: BlockPool, block_size: i64, span_tokens: i64, in_flight_tokens: i64) -> None:
        super().__init__(pool, block_size, KEEP_ALL, span_tokens, in_flight_tokens)

    def needed_from(self, tokens: i64) -> i64:
        return tokens // self.span_tokens * self.span_tokens // self.block_size

    def resume_point(self, path: list[Lane], most_blocks: i64) -> i64:
        while True:  # a second round is needed only where a block straddles two chunks
            end: i64 = self.pool.cached_end(path, self.needed_from(most_blocks * self.block_size), most_blocks)
            if end == most_blocks:
                return end
            most_blocks = end

    def slide_at_tokens(self, table: BlockTable, sequence: Sequence) -> i64:
        return ((table.lo + 1) * self.block_size + self.span_tokens - 1) // self.span_tokens * self.span_tokens

    def blocks_behind(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        """A whole chunk goes at once, and is not soon taken again. So all may go, if the answer reaches its end."""
        final_tokens = sequence.prompt_tokens + sequence.request.output_tokens
        return table.end - table.lo if self.needed_from(final_tokens) > table.lo else 0
