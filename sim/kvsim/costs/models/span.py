"""Which keys a query attends to, and how many (query, key) pairs a prompt makes."""

from typing import Any

import msgspec
import numpy as np

from kvsim_traces.trace import Column


class Span(msgspec.Struct, frozen=True):
    """The keys that a query attends to: one for each `stride` tokens up to itself, and at most `limit` unless 0."""

    limit: int = 0
    stride: int = 1
    chunked: bool = False
    """If so, a query sees back only to the last multiple of the limit."""

    def keys(self, context_tokens: int) -> int:
        if self.chunked:
            return (context_tokens - 1) % self.limit + 1
        return min(context_tokens // self.stride, self.limit or context_tokens)

    def pairs(self, tokens: int) -> int:
        """Sums `keys` over the queries of a prompt."""
        return int(self._pairs(tokens, min(tokens, self.limit * self.stride) if self.limit else tokens))

    def total_pairs(self, lengths: Column) -> int:
        """Sums `pairs` over many prompts. It is exact, though the total may pass 64 bits."""
        pairs = self._pairs(lengths, np.minimum(lengths, self.limit * self.stride) if self.limit else lengths)
        return (int((pairs >> 24).sum()) << 24) + int((pairs & 0xFFFFFF).sum())

    @property
    def growth_tokens(self) -> float:
        """The context beyond which a query attends to no more keys, or 0. For chunks it is the mean context."""
        return self.limit / 2 if self.chunked else self.limit * self.stride

    def _pairs(self, tokens: Any, within_limit: Any) -> Any:
        """Takes numbers or arrays alike."""
        if self.chunked:
            chunks, rest = divmod(tokens, self.limit)
            return chunks * (self.limit * (self.limit + 1) // 2) + rest * (rest + 1) // 2
        keys, rest = divmod(within_limit, self.stride)
        return keys * (keys - 1) // 2 * self.stride + keys * (rest + 1) + (tokens - within_limit) * self.limit
