"""A hybrid model's cache by Megatron-LM's rules. Compiled.

A recurrent state cannot be rewound, so a hit can end only where one is stored. A state belongs to the block that ends
there, and goes with it. States have a budget of their own, in which the least recently used makes way.
"""

from __future__ import annotations

from collections import OrderedDict

from mypy_extensions import i64

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.paged import PagedCache
from kvsim.cache.pool.pool import EvictionListener
from kvsim.cache.sequence import Sequence
from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane, Request, index_at, segment_end


class MegatronCache(PagedCache):
    """Pins all the attention blocks that match, but skips only the tokens up to the deepest state among them."""

    def __init__(self, group: LayerGroup, state_slots: int) -> None:
        super().__init__(group)
        self._states = self.pool.evictions = _States(state_slots)

    def cached_tokens(self, request: Request, path: list[Lane]) -> int:
        return self._states.deepest(path, super().cached_tokens(request, path) // self.block_size) * self.block_size

    def look_up(self, sequence: Sequence) -> i64:
        super().look_up(sequence)
        return self._states.deepest(sequence.table.path, sequence.hit_blocks) * self.block_size

    def admit(self, sequence: Sequence) -> i64:
        super().admit(sequence)
        blocks = self._states.deepest(sequence.table.path, sequence.hit_blocks)
        self._states.touch(sequence.table.path, blocks)
        return blocks * self.block_size

    def cache_blocks(self, sequence: Sequence, from_token: i64, to_token: i64) -> None:
        """Also stores the states at the match's end, the final block's start and the last full block's end."""
        super().cache_blocks(sequence, from_token, to_token)
        size, prompt_tokens = self.block_size, sequence.prompt_tokens
        for end in (sequence.hit_blocks, (prompt_tokens - 1) // size, prompt_tokens // size):
            if from_token < end * size <= max(to_token, sequence.computed_tokens):  # a match may pass the prompt
                self._states.touch(sequence.table.path, end)


class _States(EvictionListener):
    """The stored states, each named by its lane and the number of blocks that it covers."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._by_lane: dict[Lane, list[int]] = {}  # each state as the number of blocks that it covers
        self._by_age: OrderedDict[tuple[Lane, int], None] = OrderedDict()

    def deepest(self, path: list[Lane], matched: int) -> int:
        """How many of a path's matched blocks can be skipped."""
        for index in range(len(path) - 1, -1, -1):
            limit, best = segment_end(path, index, matched), 0
            for end in self._by_lane.get(path[index], []):
                if best < end <= limit:
                    best = end
            if best:
                return best
        return 0

    def touch(self, path: list[Lane], end: int) -> None:
        """Stores the state after `end` blocks, or refreshes it."""
        if end == 0:
            return
        lane = path[index_at(path, end - 1)]
        if (lane, end) in self._by_age:
            self._by_age.move_to_end((lane, end))
            return
        self._by_age[lane, end] = None
        self._by_lane.setdefault(lane, []).append(end)
        if len(self._by_age) > self._slots:
            oldest_lane, oldest_end = next(iter(self._by_age))
            self._forget(oldest_lane, oldest_end - 1, oldest_end)

    def evicted(self, run: Run, lo: int, hi: int, expired: bool) -> None:
        if not run.is_copy:
            self._forget(run.lane, lo, hi)

    def _forget(self, lane: Lane, lo: int, hi: int) -> None:
        ends = self._by_lane.get(lane)
        if ends is not None:
            for end in [end for end in ends if lo < end <= hi]:
                ends.remove(end)
                del self._by_age[lane, end]
            if not ends:
                del self._by_lane[lane]
