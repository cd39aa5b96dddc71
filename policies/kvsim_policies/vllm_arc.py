from kvsim_policies.contract import Evictor, evict_tail, first_candidate
from kvsim_policies.run import Run
from kvsim_policies.support.arc_history import ArcHistory
from kvsim_policies.support.spans import Span
from kvsim_policies.support.tier_policy import TierPolicy

RECENT, FREQUENT = 0, 1
NOBODY = -1


class VllmArc(TierPolicy):
    """The ARC of vLLM's CPU tier: chunks move up when a request that reused them finishes.

    Until a request finishes it owns the recent chunks that it has touched, and they leave tail first. In any other
    cache a hit moves a run up at once, and nothing is owned.

    Source: vLLM's `ARCCachePolicy`, after Megiddo and Modha, FAST 2003.
    """

    queues = 2

    def start(self) -> None:
        self.history = ArcHistory(self.context.capacity_blocks)
        self.recent_blocks = 0
        self.moves = 0  # a run's `data` is this count when it last became the newest of its queue, and its owner
        self.owned: dict[int, list[Run]] = {}  # by unfinished request; a run may have left it since

    def rank(self, run: Run) -> float:
        return float(run.data[0])

    def on_store(self, run: Run) -> None:
        span = Span(run.lane, run.lo, run.hi)
        if not self.is_in_tier:
            self.history.adapt(span)
        self.history.forget(span)
        self.recent_blocks += run.blocks
        run.data = 0, NOBODY

    def on_hit(self, run: Run) -> None:
        if not self.is_in_tier:
            self._promote(run)

    def on_split(self, head: Run, tail: Run) -> None:
        if (owned := self.owned.get(head.data[1])) is not None:
            owned.append(head)

    def on_evict(self, run: Run, lo: int, hi: int) -> None:
        if run.queue == RECENT:
            self.recent_blocks -= hi - lo
        self.history.remember(Span(run.lane, lo, hi), run.queue)

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        draining: list[Run] = []  # what is left of one owner's runs, deepest last
        while blocks:
            spare = self.recent_blocks - int(self.history.target) + 1
            run = first_candidate(pool, *((RECENT, FREQUENT) if spare > 0 else (FREQUENT, RECENT)))
            if run.queue == FREQUENT:
                blocks -= evict_tail(pool, run, blocks)
                continue
            draining = draining or self._owners_candidates(run)
            blocks -= evict_tail(pool, draining[-1], min(blocks, spare) if spare > 0 else blocks)
            if not draining[-1].blocks:
                draining.pop()
        self.history.trim()

    def on_missing(self, request: int, spans: list[Span]) -> None:
        for span in reversed(spans):
            self.history.adapt(span)

    def on_note(self, request: int, runs: list[Run]) -> None:
        for run in runs:
            if run.queue == RECENT and run.data[1] not in self.owned:
                run.data = run.data[0], request
                self.owned.setdefault(request, []).append(run)

    def on_insert(self, request: int, runs: list[Run]) -> None:
        self.moves += 1
        for run in runs:
            run.data = self.moves, request
        self.owned.setdefault(request, []).extend(runs)

    def on_finish(self, request: int, inserted: list[Run], reused: list[Run]) -> None:
        self.owned.pop(request, None)
        self.moves += 1
        for run in inserted:
            run.data = self.moves, run.data[1]
        for run in reused:
            run.data = self.moves, NOBODY
            self._promote(run)

    def _promote(self, run: Run) -> None:
        if run.queue == RECENT:
            self.recent_blocks -= run.blocks
            run.queue = FREQUENT

    def _owners_candidates(self, oldest: Run) -> list[Run]:
        """The recent runs that go in place of the oldest, deepest last: all its owner's, or else itself."""
        runs = self.owned.get(oldest.data[1], [oldest])
        return sorted((run for run in runs if run.is_candidate and run.queue == RECENT), key=lambda run: run.lo)
