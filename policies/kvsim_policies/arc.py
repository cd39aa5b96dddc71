from kvsim_policies.contract import Evictor, Policy, evict_tail, first_candidate
from kvsim_policies.run import Run
from kvsim_policies.support.ghosts import Ghosts

RECENT, FREQUENT = 0, 1


class Arc(Policy):
    """Adaptive replacement: an LRU list of blocks used once and one of blocks used again, balanced by their ghosts.

    Unlike the paper's, only ends of prefixes go, a run that is partly a ghost counts as used again, and the balance
    moves after a request has made room, not before.

    Source: Megiddo and Modha, "ARC: A Self-Tuning, Low Overhead Replacement Cache", FAST 2003.
    """

    queues = 2
    batches = True

    def start(self) -> None:
        self.sizes = [0, 0]
        self.ghosts = [Ghosts(), Ghosts()]
        self.recent_target = 0.0

    def on_store(self, run: Run) -> None:
        capacity = self.context.capacity_blocks
        for queue, direction in ((RECENT, 1), (FREQUENT, -1)):
            own, other = self.ghosts[queue].blocks, self.ghosts[1 - queue].blocks
            if found := self.ghosts[queue].take(run):
                target = self.recent_target + direction * found * max(other / own, 1)
                self.recent_target = min(max(target, 0), capacity)
                run.queue = FREQUENT
        self.sizes[run.queue] += run.blocks
        self.ghosts[RECENT].trim(capacity - self.sizes[RECENT])
        self.ghosts[FREQUENT].trim(2 * capacity - sum(self.sizes) - self.ghosts[RECENT].blocks)

    def on_hit(self, run: Run) -> None:
        self.sizes[run.queue] -= run.blocks
        self.sizes[FREQUENT] += run.blocks
        run.queue = FREQUENT

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        while blocks:
            excess = self.sizes[RECENT] - int(self.recent_target)
            run = first_candidate(pool, *((RECENT, FREQUENT) if excess > 0 else (FREQUENT, RECENT)))
            blocks -= evict_tail(pool, run, min(blocks, excess) if excess > 0 else blocks)

    def on_evict(self, run: Run, lo: int, hi: int) -> None:
        self.sizes[run.queue] -= hi - lo
        self.ghosts[run.queue].add(run, lo, hi)
