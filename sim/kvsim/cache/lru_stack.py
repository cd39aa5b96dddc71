"""Sequential LRU and Belady at every capacity, from one pass over the trace."""

import numpy as np

from kvsim.cache.belady_hits import belady_hit_blocks
from kvsim_traces.blocks import BlockedTrace
from kvsim_traces.reuse import reuses_of
from kvsim_traces.trace import Column


class LruStack:
    """Holds the depth in an LRU stack of every reuse. A cache hits those that lie within its capacity."""

    def __init__(self, blocks: BlockedTrace) -> None:
        self._reuses = reuses = reuses_of(blocks)
        self._needed_blocks = [-(-request.reusable_tokens // blocks.block_size) for request in blocks.requests]
        earlier, self._request, self._blocks, self._above = (
            np.array(column, np.int64) for column in (reuses.earlier, reuses.request, reuses.blocks, reuses.above)
        )
        self._request_count, self._block_size = len(blocks.requests), blocks.block_size
        self._finds_copies = reuses.finds_copies
        self.longest_blocks = reuses.longest_blocks
        self.ample_blocks = max(int((self._above + self._blocks).max(initial=0)), self.longest_blocks)
        """From this capacity on, LRU reaches the ceiling."""
        left, taken = (np.bincount(by, self._blocks, self._request_count) for by in (earlier, self._request))
        self.ample_offline_blocks = int(np.cumsum(left - taken).max()) + self.longest_blocks
        """From this one on Belady does: there is room for any request beside all blocks that await a reuse."""
        self.never_full_blocks = sum(self._needed_blocks) - int(self._blocks.sum())
        """From this one on nothing is ever evicted."""

    def is_exact(self, capacity_blocks: int) -> bool:
        """A stack cannot show a request that does not fit, or which of two copies of a block is found."""
        return capacity_blocks >= self.longest_blocks and not self._finds_copies

    def hit_tokens(self, capacity_blocks: int) -> Column:
        found = np.clip(min(capacity_blocks, self.ample_blocks) - self._above, 0, self._blocks)
        return np.bincount(self._request, found, self._request_count).astype(np.int64) * self._block_size

    def belady_hit_tokens(self, capacity_blocks: int) -> Column:
        """Belady's, from the same reuses."""
        if capacity_blocks >= self.ample_offline_blocks:
            return self.hit_tokens(self.ample_blocks)
        found = belady_hit_blocks(self._reuses, self._needed_blocks, capacity_blocks)
        return np.array(found, np.int64) * self._block_size
