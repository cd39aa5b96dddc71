"""The idle blocks that LRU would hold in the same pool, and how far the real cache is ahead of it. Compiled."""

from __future__ import annotations

from collections import OrderedDict

from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane


class _Batch:
    """Stretches that went idle together. No hit can end beyond a block that any of them has lost."""

    def __init__(self, admissions: int) -> None:
        self.admissions = admissions  # before it
        self.intact_blocks = 1 << 40


class _Stretch:
    def __init__(self, run: Run, batch: _Batch) -> None:
        self.batch = batch
        self.tick = run.tick
        self.end = run.hi  # when it went idle
        self.lane = run.lane
        self.lo = run.lo
        self.hi = run.hi


class Shadow:
    """For full attention alone, where each block that is found is a hit.

    Running requests pin the same blocks under any policy, so LRU has as many idle blocks as the real cache.
    """

    def __init__(self) -> None:
        self.seen_requests = 0
        self.seen_blocks = 0  # of all prompts
        self.lead_blocks = 0  # the real cache's hits less LRU's
        self.idle_blocks = 0  # in the real cache
        self.newest_tick = 0
        self._blocks = 0
        self._admissions = 0
        self._batch = _Batch(0)
        self._owed_blocks = 0  # LRU would have evicted as many since the latest admission
        self._counts = False  # a request that was preempted scores no hits
        self._by_age: OrderedDict[_Stretch, None] = OrderedDict()
        self._by_lane: dict[Lane, list[_Stretch]] = {}

    @property
    def oldest_tick(self) -> int:
        return next(iter(self._by_age)).tick if self._by_age else 0

    def admit(self, prompt_blocks: int, is_first: bool) -> None:
        """LRU evicts only now, because what the last request stored had to show first what LRU would have pinned."""
        self._counts = is_first
        self._admissions += 1
        self.start_batch()
        if is_first:
            self.seen_requests += 1
            self.seen_blocks += prompt_blocks
        while self._owed_blocks > 0 and self._by_age:
            oldest = next(iter(self._by_age))
            blocks = min(self._owed_blocks, oldest.hi - oldest.lo)
            self._owed_blocks -= blocks
            oldest.batch.intact_blocks = min(oldest.batch.intact_blocks, oldest.hi - blocks)
            self._shrink(oldest, oldest.lo, oldest.hi - blocks)
        self._owed_blocks = 0

    def go_idle(self, run: Run, was_idle: bool) -> None:
        if was_idle:
            self._pin(run)
        stretch = _Stretch(run, self._batch)
        self.newest_tick = run.tick
        self._by_age[stretch] = None
        self._by_lane.setdefault(run.lane, []).append(stretch)
        self._blocks += run.hi - run.lo
        self.idle_blocks += run.hi - run.lo

    def start_batch(self) -> None:
        self._batch = _Batch(self._admissions)

    def demote(self, run: Run) -> None:
        """LRU would evict this run next."""
        self._take(run)

    def evict(self, blocks: int) -> None:
        self.start_batch()
        self.idle_blocks -= blocks
        self._owed_blocks = max(self._owed_blocks, self._blocks - self.idle_blocks)

    def hit(self, run: Run, was_idle: bool) -> None:
        if was_idle:
            self._score(run.hi - run.lo - self._pin(run))

    def store(self, run: Run) -> None:
        if not run.is_copy:
            found = self._take(run)
            self._owed_blocks -= found
            self._score(-found)

    def _score(self, blocks: int) -> None:
        if self._counts:
            self.lead_blocks += blocks

    def _pin(self, run: Run) -> int:
        self.idle_blocks -= run.hi - run.lo
        return self._take(run)

    def _take(self, run: Run) -> int:
        """Takes those of a run's blocks that LRU holds out of its queue, and returns how many."""
        stretches = self._by_lane.get(run.lane)
        if stretches is None:
            return 0
        found = 0
        own = [stretch for stretch in stretches if stretch.tick == run.tick]  # where blocks are cached twice
        for stretch in own or stretches.copy():
            lo, hi = max(stretch.lo, run.lo), min(stretch.hi, run.hi)
            if lo < hi and found < run.hi - run.lo:
                found += hi - lo
                if hi == stretch.hi:
                    self._shrink(stretch, stretch.lo, lo)
                else:
                    self._shrink(stretch, hi, stretch.hi)
        return min(found, run.hi - run.lo)

    def _shrink(self, stretch: _Stretch, lo: int, hi: int) -> None:
        self._blocks -= stretch.hi - stretch.lo - (hi - lo)
        stretch.lo, stretch.hi = lo, hi
        if lo == hi:
            del self._by_age[stretch]
            stretches = self._by_lane[stretch.lane]
            stretches.remove(stretch)
            if not stretches:
                del self._by_lane[stretch.lane]


class GroupShadow(Shadow):
    """For layer groups, where a hit ends at the last window or state that is found."""

    def __init__(self) -> None:
        super().__init__()
        self._prompt_blocks = 0
        self._hit_end = self._lru_hit_end = 0  # of the latest request to be admitted

    def admit(self, prompt_blocks: int, is_first: bool) -> None:
        self._score(self._hit_end - self._lru_hit_end)
        self._hit_end = self._lru_hit_end = 0
        self._prompt_blocks = prompt_blocks
        super().admit(prompt_blocks, is_first)

    def hit(self, run: Run, was_idle: bool) -> None:
        lru_has_it = not was_idle or self._pin(run) == run.hi - run.lo
        if run.kind != "full":
            self._hit_end = max(self._hit_end, run.hi)
            self._lru_hit_end = max(self._lru_hit_end, run.hi if lru_has_it else self._last_end(run))

    def store(self, run: Run) -> None:
        if run.kind != "full" and not run.is_copy and run.hi <= self._prompt_blocks:
            self._lru_hit_end = max(self._lru_hit_end, self._last_end(run))
        if not run.is_copy:
            self._owed_blocks -= self._take(run)

    def _was_usable(self, stretch: _Stretch) -> bool:
        return stretch.batch.admissions < self._admissions and stretch.end <= stretch.batch.intact_blocks

    def _last_end(self, run: Run) -> int:
        """Where the last window or state that LRU holds ends, on the way to a run's end."""
        limit = run.hi
        lane: Lane | None = run.lane
        while lane is not None and limit > self._lru_hit_end:
            stretches = self._by_lane.get(lane, [])
            ends = [min(one.hi, limit) for one in stretches if one.lo < limit and self._was_usable(one)]
            if ends:
                return max(ends)
            limit, lane = lane.first, lane.parent
        return 0
