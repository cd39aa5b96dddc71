"""The steps of a decode jump in a paged cache: how many there can be, and what they do. Compiled."""

from mypy_extensions import i64

from kvsim.cache.paged import PagedCache
from kvsim.costs.step import Batch, StepCost
from kvsim.scheduling.job import Job
from kvsim.scheduling.parts import SchedulerLimits


class QuietSteps:
    """Steps in which every running request decodes one token, and none finishes, sheds blocks or lacks any."""

    def __init__(self, running: list[Job], cache: PagedCache, limits: SchedulerLimits) -> None:
        self._running = running
        self._cache = cache
        self._depth = limits.depth
        self._idle_steps = limits.depth if limits.foresees_ends else 1  # a request's last ones, with no grant for it

    def count(self, most: i64, blocks: int) -> i64:
        """How many can follow those in flight, if they may take this many blocks. It may stop short of the most."""
        for job in self._running:
            if job.awaited_samples != self._depth:
                return 0
            most = min(most, job.final_tokens - job.tokens - self._idle_steps)
            most = min(most, job.shed_at_tokens - job.computed_tokens)
        if most <= 0 or self._fit(most, blocks):
            return max(most, 0)
        least, steps = self._without_new_blocks(most), most >> 1 if blocks else 0
        while steps > least and not self._fit(steps, blocks):
            steps >>= 1
        return max(steps, least)

    def first_batch(self, cost: StepCost) -> Batch:
        batch = Batch(cost)
        for job in self._running:
            batch.add_decode(job.computed_tokens - job.dropped_tokens, 1, 1, 1)
        return batch

    def stride(self, steps: i64) -> i64:
        """A step in which blocks are let go stands alone. So does one that evicts, unless the policy batches."""
        pool = self._cache.pool
        if self._cache.group.slides:
            for job in self._running:
                steps = min(steps, job.slide_at_tokens - job.tokens)
        if steps > 1 and not pool.batches and not self._fit(steps, pool.empty_blocks):
            steps = self._without_new_blocks(steps)
        return max(steps, 1)

    def carry_out(self, steps: i64) -> None:
        cache = self._cache
        for job in self._running:
            job.tokens += steps
            job.computed_tokens += steps
            job.settled_tokens = job.tokens - 1
            job.cacheable_tokens = job.tokens
            cache.slide(job)
            if job.computed_tokens > job.allocated_tokens:
                cache.grow(job, job.computed_tokens)
        cache.pool.step += steps

    def _without_new_blocks(self, most: i64) -> i64:
        for job in self._running:
            most = min(most, job.allocated_tokens - job.computed_tokens)
        return most

    def _fit(self, steps: i64, blocks: int) -> bool:
        if len(self._running) * self._cache.most_blocks_to_decode(steps) <= blocks:
            return True
        needed: i64 = 0
        for job in self._running:
            needed += self._cache.blocks_to_grow(job, job.computed_tokens + steps)
            if needed > blocks:
                return False
        return True
