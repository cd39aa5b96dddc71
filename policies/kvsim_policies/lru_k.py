from kvsim_policies.contract import Policy
from kvsim_policies.run import Run
from kvsim_policies.support.ghosts import Ghosts


class LruK(Policy):
    """The oldest k-th latest use goes first, and blocks with fewer uses before those. Uses survive eviction.

    Unlike the paper's, only ends of prefixes go, there is no correlated-reference period, and the history is
    limited by size: `history` times the cache's blocks.

    Source: O'Neil, O'Neil and Weikum, "The LRU-K Page Replacement Algorithm for Database Disk Buffering", SIGMOD 1993.
    """

    batches = True

    def __init__(self, k: int = 2, history: float = 8.0) -> None:
        if k < 1 or history < 0:
            raise ValueError("k must be 1 or more, and history 0 or more")
        self.k = k
        self.history = history

    def start(self) -> None:
        self.ghosts = Ghosts()
        self.ghost_limit = int(self.history * self.context.capacity_blocks)

    def on_store(self, run: Run) -> None:
        run.data = ()
        if self.ghosts.take(run):
            run.data = self.ghosts.taken_data
        self.on_hit(run)

    def on_hit(self, run: Run) -> None:
        run.data = (*run.data, run.step)[-self.k :]

    def rank(self, run: Run) -> float:
        return int(run.data[0]) if len(run.data) == self.k else -1

    def on_evict(self, run: Run, lo: int, hi: int) -> None:
        self.ghosts.add(run, lo, hi)
        self.ghosts.trim(self.ghost_limit)
