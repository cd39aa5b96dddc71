import random

from kvsim_policies.contract import Evictor, Policy, evict_tail


class RandomLeaf(Policy):
    """The tail of a prefix chosen at random, by --seed.

    The textbook draws among all blocks. That would leave holes, so this draws among the ends of cached prefixes.

    Source: textbook.
    """

    def start(self) -> None:
        self.draw = random.Random(self.context.seed).random

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        while blocks:
            leaves = pool.candidates
            blocks -= evict_tail(pool, leaves[int(self.draw() * len(leaves))], blocks)
