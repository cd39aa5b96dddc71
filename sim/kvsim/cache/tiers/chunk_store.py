"""vLLM's CPU tier: which chunks it holds, and what it notes of each request. Compiled."""

from __future__ import annotations

import heapq

from kvsim.cache.records import NEVER
from kvsim.cache.tiers.chunk_pool import ChunkPool
from kvsim.cache.tiers.threshold import StoreThreshold
from kvsim_policies.run import Release, Run
from kvsim_policies.support.spans import Span, SpanSet, length_of
from kvsim_policies.support.tier_policy import TierPolicy


class Visit:
    """What the tier remembers of one request until it finishes, across preemptions."""

    def __init__(self, request: int) -> None:
        self.request = request
        self.tick = 0  # the age that it gives to chunks; drawn when it first notes any
        self.transfers: list[Transfer] = []  # those that have not landed
        self.noted = SpanSet()
        self.inserted = SpanSet()
        self.reused = SpanSet()
        self.reported = SpanSet()  # to the policy, as missing
        self.counted = SpanSet()  # towards the store threshold


class Transfer:
    """A load or a store. Its chunks stay pinned until it lands."""

    def __init__(self, visit: Visit, spans: list[Span], born: int) -> None:
        self.visit = visit
        self.spans = spans
        self.born = born  # that of the runs that a store writes; 0 for a load
        self.is_load = born == 0
        self.blocks = 0  # of the GPU
        self.end = NEVER  # a time, or the number of a step


class ChunkStore:
    """Takes the chunks that requests offer, and lends them to loads. Several replicas may share one.

    A chunk is being written, being read, or idle, and only an idle one can be evicted. Call `catch_up` before the rest.
    """

    def __init__(self, pool: ChunkPool, tier_policy: TierPolicy | None, store_threshold: int) -> None:
        self.pool = pool
        self.transfers = 0  # under way, for all replicas
        self._tier_policy = tier_policy
        self._threshold = StoreThreshold(store_threshold) if store_threshold > 1 else None
        self._counter = 0
        self._being_written: set[int] = set()  # by their runs' `born`
        self._timed: list[tuple[int, int, Transfer]] = []  # a heap of those that land at a known time
        self._bookings = 0
        if tier_policy is not None:
            tier_policy.is_in_tier = True

    def is_busy(self, spans: list[Span], reads_count: bool) -> bool:
        """Whether any of these chunks is being written, or being read if that counts."""
        if self.transfers:
            for run in self.pool.pinned(spans):
                if reads_count or run.born in self._being_written:
                    return True
        return False

    def load(self, visit: Visit, spans: list[Span]) -> Transfer:
        """Starts to read chunks that are all idle."""
        self.pool.hold(self.pool.find(spans))
        self._note_reuse(visit, spans)
        return self._start(Transfer(visit, spans, 0))

    def offer(self, visit: Visit, spans: list[Span], left_over: list[Span]) -> Transfer | None:
        """Starts to write the chunks that are missing. Those that find no room are added to `left_over`."""
        pool = self.pool
        if not pool.caches:
            return None
        missing: list[Span] = []
        runs = pool.find(spans, missing)
        pool.hold(runs)  # an offer never evicts its own chunks
        present, ready = _spans(runs), _spans([run for run in runs if run.born not in self._being_written])
        if self._threshold is not None:
            self._threshold.count(spans, visit.counted.add(spans))
            missing = self._threshold.reached(missing)
        if self._tier_policy is not None and missing:
            self._tier_policy.on_missing(visit.request, visit.reported.add(missing))
        self._note(visit, missing)
        self._note_reuse(visit, ready)
        kept = _first(missing, pool.free_blocks, left_over)
        transfer = self._insert(visit, kept) if kept else None
        pool.let_go(pool.find(present), visit.request)
        return transfer

    def finish(self, visit: Visit, spans: list[Span], release: Release) -> None:
        """Makes the chunks that a finished request has noted the newest. `spans` are all that it could have offered."""
        pool = self.pool
        # vLLM's policies hear of noted chunks alone. Others rank all anew, such as by a next use that is now past.
        held = visit.noted.spans() if pool.is_vllms_own else spans
        runs = pool.find(held)
        pool.hold(runs)
        pool.announce(release)
        for run in runs:
            run._deepest = max(run.deepest, release.blocks)
        if self._tier_policy is None:
            _raise_ticks(runs if pool.is_vllms_own else pool.find(visit.noted.spans()), self._draw())
        else:
            pool.find(visit.reused.spans())  # so that no run of the first list is split for the second
            inserted = pool.find(visit.inserted.spans())
            self._tier_policy.on_finish(visit.request, inserted, pool.find(visit.reused.spans()))
        pool.let_go(pool.find(held), visit.request)

    # The ends of transfers.

    def land(self, transfer: Transfer) -> None:
        self.pool.expire()
        self.transfers -= 1
        self._being_written.discard(transfer.born)
        transfer.visit.transfers.remove(transfer)
        self.pool.let_go(self.pool.find(transfer.spans), transfer.visit.request)

    def land_at(self, transfer: Transfer, end_ns: int) -> None:
        transfer.end = end_ns
        self._bookings += 1
        heapq.heappush(self._timed, (end_ns, self._bookings, transfer))

    def next_landing_ns(self) -> int:
        return self._timed[0][2].end if self._timed else NEVER

    def catch_up(self) -> None:
        """Lands what has ended by now, each at its own time. So it does not matter how often this is called."""
        clock = self.pool.clock
        now_ns = clock.now_ns
        while self._timed and self.next_landing_ns() <= now_ns:
            transfer = heapq.heappop(self._timed)[2]
            clock.now_ns = transfer.end
            self.land(transfer)
        clock.now_ns = now_ns
        self.pool.expire()

    def check(self) -> None:
        """Lands the stores that outlast the last request, and then accounts for every chunk."""
        while self._timed:
            self.land(heapq.heappop(self._timed)[2])
        self.pool.check()

    def _start(self, transfer: Transfer) -> Transfer:
        self.transfers += 1
        transfer.visit.transfers.append(transfer)
        return transfer

    def _insert(self, visit: Visit, spans: list[Span]) -> Transfer:
        born = self._draw()
        runs = self.pool.insert(spans, born, visit.tick, visit.request)
        self._being_written.add(born)
        if self.pool.counts_hits:
            visit.inserted.add(spans)
        if self._tier_policy is not None:
            self._tier_policy.on_insert(visit.request, runs)
        return self._start(Transfer(visit, spans, born))

    def _note(self, visit: Visit, spans: list[Span]) -> None:
        """Only the first time that a request notes a chunk counts. Those that are present must be pinned."""
        if not spans:
            return
        runs = self.pool.find(visit.noted.add(spans))
        if self._tier_policy is None:
            visit.tick = visit.tick or self._draw()
            _raise_ticks(runs, visit.tick)
        elif runs:
            self._tier_policy.on_note(visit.request, runs)

    def _note_reuse(self, visit: Visit, spans: list[Span]) -> None:
        self._note(visit, spans)
        if self.pool.counts_hits:
            self.pool.count_hits(self.pool.find(visit.reused.add(visit.inserted.lacking(spans))))

    def _draw(self) -> int:
        self._counter += 1
        return self._counter


def _raise_ticks(runs: list[Run], tick: int) -> None:
    for run in runs:
        if run.tick < tick:
            run._tick = tick


def _spans(runs: list[Run]) -> list[Span]:
    """The chunks of these runs, with neighbours joined."""
    spans: list[Span] = []
    for run in runs:
        if spans and spans[-1].lane is run.lane and spans[-1].hi == run.lo:
            spans[-1].hi = run.hi
        else:
            spans.append(Span(run.lane, run.lo, run.hi))
    return spans


def _first(spans: list[Span], chunks: int, rest: list[Span]) -> list[Span]:
    """This many chunks from the front of some spans. The others are added to `rest`."""
    if length_of(spans) <= chunks:
        return spans
    first: list[Span] = []
    for span in spans:
        middle = min(span.lo + chunks, span.hi)
        if span.lo < middle:
            first.append(Span(span.lane, span.lo, middle))
        if middle < span.hi:
            rest.append(Span(span.lane, middle, span.hi))
        chunks -= middle - span.lo
    return first
