import itertools

from kvsim_policies.contract import Evictor, Policy, evict_tail, first_candidate
from kvsim_policies.run import Run
from kvsim_policies.support.ghosts import Ghosts

SMALL, MAIN = 0, 1


class S3Fifo(Policy):
    """A small FIFO queue sifts out one-off blocks; reused ones and returning ghosts live in a main one.

    Unlike the paper's, each queue gives up its oldest end of a prefix. A reused block that others continue would
    never come up, so it moves to the main queue as soon as it has earned that.

    Source: Yang et al., "FIFO Queues Are All You Need for Cache Eviction", SOSP 2023.
    """

    queues = 2
    batches = True

    def __init__(self, small: float = 0.1, promote_hits: int = 2) -> None:
        if not 0 < small < 1 or promote_hits < 1:
            raise ValueError("small must lie between 0 and 1, and promote_hits must be 1 or more")
        self.small = small
        self.promote_hits = promote_hits

    def start(self) -> None:
        self.sizes = [0, 0]
        self.main_limit = self.context.capacity_blocks - int(self.small * self.context.capacity_blocks)
        self.ghosts = Ghosts()
        self.places = itertools.count()

    # A run's data is its place in its queue, and its hits since it got there.

    def on_store(self, run: Run) -> None:
        run.queue = MAIN if self.ghosts.take(run) else SMALL
        run.data = next(self.places), 0
        self.sizes[run.queue] += run.blocks

    def on_hit(self, run: Run) -> None:
        run.data = run.data[0], run.data[1] + 1

    def rank(self, run: Run) -> float:
        if run.queue == SMALL and not run.is_leaf and run.data[1] >= self.promote_hits:
            self._to_back_of_main(run, 0)
            run.queue = MAIN
        return int(run.data[0])

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        while blocks:
            excess = self.sizes[MAIN] - self.main_limit
            run = first_candidate(pool, *((MAIN, SMALL) if excess > 0 else (SMALL, MAIN)))
            hits = run.data[1]
            if hits < (1 if run.queue == MAIN else self.promote_hits):
                blocks -= evict_tail(pool, run, min(blocks, excess) if excess > 0 else blocks)
            else:
                self._to_back_of_main(run, min(hits, 3) - 1 if run.queue == MAIN else 0)
                pool.rerank(run, run.data[0], MAIN)

    def on_evict(self, run: Run, lo: int, hi: int) -> None:
        self.sizes[run.queue] -= hi - lo
        if run.queue == SMALL:
            self.ghosts.add(run, lo, hi)
            self.ghosts.trim(self.main_limit)

    def _to_back_of_main(self, run: Run, hits: int) -> None:
        self.sizes[run.queue] -= run.blocks
        self.sizes[MAIN] += run.blocks
        run.data = next(self.places), hits
