"""The block pool inside vLLM's CPU tier, whose blocks are chunks. Compiled."""

from kvsim.cache.clock import Clock
from kvsim.cache.pool.pool import BlockPool
from kvsim_policies.contract import Policy
from kvsim_policies.request import RequestListener
from kvsim_policies.run import Release, Run
from kvsim_policies.support.spans import Span, length_of
from kvsim_policies.support.tier_policy import TierPolicy


class ChunkPool(BlockPool):
    """A pool in which any chunks can be pinned, and not only a prefix. No chunk is in it twice.

    Pinning is no use of a chunk here: a run keeps its `tick` and its `hits` until the store changes them.
    """

    def __init__(self, capacity_chunks: int, policy: Policy, clock: Clock, requests: RequestListener) -> None:
        super().__init__(capacity_chunks, policy, clock, requests)
        self.is_lru = self._idle.is_lru
        self.is_vllms_own = self.is_lru or isinstance(policy, TierPolicy)
        self.counts_hits = not self.is_lru or self._on_hit is not None or self._keep is not None
        if self.is_vllms_own:
            self._idle.leaves_only = False

    def find(self, spans: list[Span], gaps: list[Span] | None = None) -> list[Run]:
        """The runs within these spans, split where they reach beyond. What is absent is added to `gaps`."""
        found: list[Run] = []
        for span in spans:
            runs, position = self.index.lanes.get(span.lane), span.lo
            if runs is not None:
                slot = _first_past(runs, position)
                if slot < len(runs) and runs[slot].lo < position:
                    self._split(runs[slot], position)
                    slot += 1
                while slot < len(runs) and runs[slot].lo < span.hi:
                    run = runs[slot]
                    if gaps is not None and run.lo > position:
                        gaps.append(Span(span.lane, position, run.lo))
                    if run.hi > span.hi:
                        run = self._split(run, span.hi)
                    found.append(run)
                    position = run.hi
                    slot += 1
            if gaps is not None and position < span.hi:
                gaps.append(Span(span.lane, position, span.hi))
        return found

    def pinned(self, spans: list[Span]) -> list[Run]:
        """The pinned runs that reach into these spans. Asking changes nothing."""
        found: list[Run] = []
        for span in spans:
            runs = self.index.lanes.get(span.lane, [])
            slot = _first_past(runs, span.lo)
            while slot < len(runs) and runs[slot].lo < span.hi:
                if runs[slot].refs:
                    found.append(runs[slot])
                slot += 1
        return found

    def hold(self, runs: list[Run]) -> None:
        for run in runs:
            if run.refs == 0:
                self.free_blocks -= run.blocks
                self._idle.remove(run)
            run._refs += 1

    def let_go(self, runs: list[Run], request: int) -> None:
        """Undoes `hold` or `insert`, last run first, and empties the list."""
        while runs:
            run = runs.pop()
            run._refs -= 1
            if run.refs == 0:
                run._head = None
                self._cut_before_idle(run)
                if (head := _cut_off(run)) is not None:
                    runs.append(head)
                self._tick = run._tick  # which `_go_idle` then leaves as it is
                if self._go_idle(run, request, True) and not self.is_vllms_own:
                    self._join_to_parent(run)

    def insert(self, spans: list[Span], born: int, tick: int, request: int) -> list[Run]:
        """Adds absent chunks as pinned runs, evicting if need be. The caller has seen that enough are free."""
        chunks = length_of(spans)
        if chunks > self.empty_blocks:
            self._make_room(chunks - self.empty_blocks, request)
        self.empty_blocks -= chunks
        self.free_blocks -= chunks
        runs = [Run(span.lane, span.lo, span.hi, born) for span in spans]
        for run in runs:
            run._refs, run._tick, run._step = 1, tick, self.step
            self.index.add(run)
            if self._on_store is not None:
                self._on_store(run)
        return runs

    def count_hits(self, runs: list[Run]) -> None:
        for run in runs:
            run._hits += 1
            run._step = self.step
            if self._on_hit is not None:
                self._on_hit(run)

    def announce(self, release: Release) -> None:
        if self._on_release is not None:
            self._on_release(release)

    def _make_room(self, blocks: int, request: int) -> None:
        self._idle.lose_track()  # this pool changes idle runs in ways that are not counted
        super()._make_room(blocks, request)

    def _join_to_parent(self, run: Run) -> None:
        """Looks for the run before an idle run, to be its parent."""
        lane = run.lane
        while lane.first >= run.lo:
            if lane.parent is None:
                return
            lane = lane.parent
        runs = self.index.lanes.get(lane, [])
        slot = _first_past(runs, run.lo - 1)
        if slot == len(runs) or runs[slot].lo >= run.lo:
            return
        parent = runs[slot] if runs[slot].hi == run.lo else self._split(runs[slot], run.lo)
        self._idle.adopt(run, parent)


def _cut_off(run: Run) -> Run | None:
    """The head that the policy has just cut from a run, and that is still pinned."""
    return run._head


def _first_past(runs: list[Run], position: int) -> int:
    """The slot of the first run that ends after a position."""
    lo, hi = 0, len(runs)
    while lo < hi:
        middle = (lo + hi) >> 1
        if runs[middle].hi <= position:
            lo = middle + 1
        else:
            hi = middle
    return lo
