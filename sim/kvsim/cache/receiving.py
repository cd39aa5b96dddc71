"""The cache of a decode replica, which is sent the KV of prompts that were computed elsewhere. Compiled."""

from mypy_extensions import i64

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.groups.hybrid import HybridGroup, HybridTable
from kvsim.cache.groups.sparse import SparseGroup
from kvsim.cache.paged import PagedCache
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import Sequence


class ReceivingCache(PagedCache):
    """Admits a sequence as if all whole blocks of its prompt were a hit, and takes empty ones for those that it lacks.

    A window or recurrent group needs only the blocks that it takes to resume after the last of them.
    """

    def __init__(self, group: LayerGroup) -> None:
        super().__init__(group)
        self._members = group.members() if isinstance(group, HybridGroup) else [group]

    def blocks_to_receive(self, sequence: Sequence, tokens: i64) -> i64:
        """The free blocks that it takes to pin what is here of the prompt, and then to hold this many tokens."""
        whole = sequence.hit_blocks = sequence.prompt_tokens // self.block_size
        for group, part in zip(self._members, self._parts(sequence), strict=True):
            first = group.needed_from(whole * self.block_size) if isinstance(group, SparseGroup) else 0
            group.count_idle_hits(part, whole)
            part.idle_hits += whole - self.pool.cached_end(part.path, first, whole)  # a missing block costs the same
        return self.blocks_to_admit(sequence, tokens)

    def found_tokens(self, sequence: Sequence) -> i64:
        """How much of the prompt is here already. Its last token counts, as it need not be computed."""
        return self.group.resume_point(sequence.path(), sequence.prompt_tokens // self.block_size) * self.block_size

    def reserve(self, sequence: Sequence, lookahead_tokens: i64) -> i64:
        """Takes the blocks for the prompt and the first step after it. Returns how many must be sent."""
        whole = sequence.hit_blocks
        missing: i64 = self.group.count if sequence.prompt_tokens % self.block_size else 0
        self.pool.requests.admit(sequence.request, sequence.arrival_ns)
        for group, part in zip(self._members, self._parts(sequence), strict=True):
            group.pin_hit(part, sequence, whole)
            missing += whole - part.end
        self.grow(sequence, whole * self.block_size + lookahead_tokens)  # a state at this boundary is a block apart
        self.grow(sequence, sequence.tokens + lookahead_tokens)
        return missing

    def _parts(self, sequence: Sequence) -> list[BlockTable]:
        table = self._open(sequence)
        return table.parts if isinstance(table, HybridTable) else [table]
