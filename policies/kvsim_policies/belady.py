import heapq
import itertools

from kvsim_policies.contract import Evictor, OfflinePolicy, evict_tail, first_candidate
from kvsim_policies.run import Run
from kvsim_policies.support.future import Future


class Belady(OfflinePolicy):
    """Offline: the block that is needed furthest in the future goes first.

    It bounds what a policy can do in sequential mode. In serving mode, where evictions also change who runs when, it
    is a reference and no strict bound.

    Source: Belady, "A Study of Replacement Algorithms for a Virtual-Storage Computer", IBM Systems Journal, 1966.
    """

    def start(self) -> None:
        # A run is cut where its next use changes, and ranked by it. Both go straight to compiled code.
        vars(self).update(cut=self.future.last_change, rank=self.future.urgency)
        if self.future.may_go_elsewhere:
            vars(self).update(reclaim=self._reclaim_by_fresh_ranks)
        elif self.context.resume_blocks:
            ranks = _RenewedRanks(self.future)
            vars(self).update(rank=ranks.rank, on_split=ranks.on_split, reclaim=ranks.reclaim)

    def _reclaim_by_fresh_ranks(self, pool: Evictor, blocks: int) -> None:
        """A run whose next use went to another replica would otherwise keep its high rank for good."""
        while blocks:
            for run in list(pool.candidates):
                if (urgency := self.future.urgency(run)) != run.key:
                    pool.rerank(run, urgency)
            blocks -= evict_tail(pool, first_candidate(pool, 0), blocks)


class _RenewedRanks:
    """Ranks a run again once its next use has passed it by, as a request does that lacks a window or a state."""

    def __init__(self, future: Future) -> None:
        self._future = future
        self._soonest: list[tuple[float, int, Run]] = []  # a heap by the place of the next use
        self._serials = itertools.count()

    def rank(self, run: Run) -> float:
        urgency = self._future.urgency(run)
        heapq.heappush(self._soonest, (-urgency, next(self._serials), run))
        return urgency

    def on_split(self, head: Run, tail: Run) -> None:
        if not head.refs:
            heapq.heappush(self._soonest, (-head.key, next(self._serials), head))

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        while self._soonest:
            place, _, run = self._soonest[0]
            is_current = run.blocks and not run.refs and run.key == -place
            if is_current and self._future.urgency(run) == run.key:
                break
            heapq.heappop(self._soonest)
            if is_current:
                pool.rerank(run, self.rank(run))
        while blocks:
            run = first_candidate(pool, 0)
            blocks -= evict_tail(pool, run, min(blocks, run.hi - self._future.last_change(run)))
            if run.blocks and self._future.urgency(run) != run.key:  # it was cut for a use that has passed
                pool.rerank(run, self.rank(run))
