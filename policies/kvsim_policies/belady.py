from kvsim_policies.contract import Evictor, OfflinePolicy, evict_tail, first_candidate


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

    def _reclaim_by_fresh_ranks(self, pool: Evictor, blocks: int) -> None:
        """A run whose next use went to another replica would otherwise keep its high rank for good."""
        while blocks:
            for run in list(pool.candidates):
                if (urgency := self.future.urgency(run)) != run.key:
                    pool.rerank(run, urgency)
            blocks -= evict_tail(pool, first_candidate(pool, 0), blocks)
