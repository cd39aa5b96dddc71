"""Loading a prefix against computing it again, on an idle replica."""

import bisect

import msgspec

from kvsim.cache.tiers.copies import Link
from kvsim.costs.step import StepCost, recompute_ns

LONGEST_TOKENS = 1 << 17


class LoadVersusRecompute(msgspec.Struct, frozen=True):
    """Compares the time to load a prefix from a lower tier with the time to compute it again."""

    cost: StepCost
    links: list[Link]
    """That a load crosses, one after the other."""
    block_size: int
    chunk_tokens: int

    def load_ns(self, blocks: int) -> int:
        return sum(link.duration_ns(blocks) for link in self.links)

    def recompute_ns(self, blocks: int) -> int:
        return recompute_ns(self.cost, 0, blocks * self.block_size, self.chunk_tokens)

    def break_even_tokens(self) -> int | None:
        """The shortest prefix from which loading is sooner; None if computing still wins at LONGEST_TOKENS."""

        def load_wins(blocks: int) -> bool:
            return self.load_ns(blocks) < self.recompute_ns(blocks)

        wins = max(LONGEST_TOKENS // self.block_size, 1)
        if not load_wins(wins):
            return None
        while wins > 1 and load_wins(wins // 2):
            wins //= 2
        return bisect.bisect_left(range(wins), True, wins // 2, key=load_wins) * self.block_size
