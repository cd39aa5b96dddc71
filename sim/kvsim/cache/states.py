"""The checkpoints of a hybrid model's recurrent layers, by Megatron-LM's rules. Compiled.

A recurrent state cannot be rewound, so a hit can end only where one is stored. A state belongs to the block that ends
there, and goes with it. States have a budget of their own, in which the least recently used makes way.
"""

from collections import OrderedDict

from kvsim_traces.blocks import Lane, index_at, segment_end


class States:
    def __init__(self, slots: int, block_size: int) -> None:
        self._slots = slots
        self._block_size = block_size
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
            self.forget(oldest_lane, oldest_end - 1, oldest_end)

    def checkpoint(self, path: list[Lane], matched: int, prompt_tokens: int, from_token: int, to_token: int) -> None:
        """Stores what a prefill chunk passes: the match's end, the final block's start, the last full block's end."""
        size = self._block_size
        for end in (matched, (prompt_tokens - 1) // size, prompt_tokens // size):
            if from_token < end * size <= to_token:
                self.touch(path, end)

    def forget(self, lane: Lane, lo: int, hi: int) -> None:
        ends = self._by_lane.get(lane)
        if ends is not None:
            for end in [end for end in ends if lo < end <= hi]:
                ends.remove(end)
                del self._by_age[lane, end]
            if not ends:
                del self._by_lane[lane]
