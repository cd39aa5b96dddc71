from kvsim_policies.contract import Evictor, Policy, evict_tail
from kvsim_policies.run import Run


class Sieve(Policy):
    """A hand sweeps from old blocks to new, spares those hit since its last pass, and evicts the rest.

    Unlike the paper's, the hand sees only ends of prefixes. A block that it passed unseen is looked at as soon as
    it becomes an end.

    Source: Zhang et al., "SIEVE is Simpler than LRU", NSDI 2024.
    """

    queues = 2  # ahead of the hand and behind it; they trade places when it wraps round
    batches = True

    def start(self) -> None:
        self.ahead = 0
        self.hand = 0

    def on_hit(self, run: Run) -> None:
        run.data = "visited"

    def rank(self, run: Run) -> float:
        run.queue = self.ahead if run.born >= self.hand else 1 - self.ahead
        return run.born

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        while blocks:
            if (run := pool.lowest(self.ahead)) is not None:
                self.hand = max(self.hand, run.born)
                if run.data:
                    run.data = None
                    pool.rerank(run, run.born, 1 - self.ahead)
                else:
                    blocks -= evict_tail(pool, run, blocks)
            if pool.lowest(self.ahead) is None:
                self.ahead, self.hand = 1 - self.ahead, 0
