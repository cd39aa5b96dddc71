"""vLLM's scheduler over a list of lower tiers, and with swap. Compiled."""

from kvsim.cache.tiers.copies import Copy, Lease
from kvsim.cache.tiers.tiered_cache import TieredCache
from kvsim.costs.step import recompute_ns
from kvsim.scheduling.job import Job
from kvsim.scheduling.parts import SchedulerParts
from kvsim.scheduling.step import Step
from kvsim.scheduling.vllm import Admission, VllmScheduler


class TieredScheduler(VllmScheduler):
    """A request whose prefix lies in a lower tier is admitted, takes its blocks, and sits out until they have come."""

    def __init__(
        self, cache: TieredCache, parts: SchedulerParts, shares_tiers: bool, swaps: bool, recomputes_if_sooner: bool
    ) -> None:
        super().__init__(cache, parts)
        self.is_independent = not shares_tiers
        self.outbox = cache.outbox
        self._tiered = cache
        self._swaps = swaps
        self._recomputes_if_sooner = recomputes_if_sooner
        self._writes_until = 0
        self._swap_counts = parts.log.records.column("swaps")
        self._swapped: dict[Job, Lease] = {}  # the host memory that holds a waiting request's blocks

    def schedule(self) -> Step:
        step = super().schedule()
        self._tiered.write_back()
        step.not_before_ns = self._tiered.written_back_ns
        if step.chunks and not self._tiered.writes_back:
            self._writes_until = step.number + self.depth
        if step.number < self._writes_until:
            self.admission_is_over = False  # a step in flight ends by starting a copy, which a jump would miss
        return step

    def complete(self, step: Step) -> None:
        for chunk in step.chunks:
            if chunk.start_token < chunk.job.prompt_tokens:
                self._tiered.write_through(chunk.job, min(chunk.end_token, chunk.job.prompt_tokens))
        super().complete(step)

    def waits_for(self, copy: Copy) -> bool:
        return self._tiered.touches_gpu(copy)

    def land(self, copy: Copy) -> None:
        self.has_news = self.has_news or self.waits_for(copy)
        self._tiered.land(copy)

    def _try_to_admit(self, job: Job, step: Step) -> Admission:
        cache, space = self._tiered, self._swapped.get(job)
        if space is not None and space.copies:
            return Admission.NO_ROOM  # it is still on its way out
        cache.look_up(job)
        if self.limits.reserves_prompt and not self._can_spare(cache.blocks_to_reserve(job)):
            return Admission.NO_ROOM  # whatever the tiers hold
        ends = self._blocks_to_load(job, space)
        load_blocks = ends[-1] - ends[0]
        # A swap keeps the partial last block too.
        hit_tokens = job.computed_tokens if space is not None and load_blocks else ends[-1] * cache.block_size
        tokens = self._grantable(job.tokens - hit_tokens, step)
        if not self._has_room_for(job, hit_tokens + tokens):
            return Admission.NO_ROOM
        if not job.was_admitted:
            cache.record_hits(job, ends)
        self._admit(job, hit_tokens)
        cache.lease(job, ends if space is None else [ends[0]] * len(ends))
        if load_blocks:  # it takes all that its admission counted on, as others are admitted while it waits
            cache.grow(job, job.tokens if self.limits.reserves_prompt else hit_tokens + tokens)
        if space is not None:
            cache.swap_in(job, self._swapped.pop(job), load_blocks)
        elif load_blocks:
            cache.load(job, ends)
        if not job.is_loading:
            self._grant(job, tokens, step)
        return Admission.ADMITTED

    def _blocks_to_load(self, job: Job, space: Lease | None) -> list[int]:
        """The `ends` of a swapped request's own blocks, or else of what the tiers have of its prefix."""
        cache, on_gpu, size = self._tiered, job.hit_blocks, self.cache.block_size
        ends = cache.look_below(job) if space is None else [on_gpu] + [max(space.table.end, on_gpu)] * len(cache.tiers)
        if self._recomputes_if_sooner and ends[-1] > on_gpu:
            tokens = (ends[-1] - on_gpu) * size
            if recompute_ns(self.cost, on_gpu * size, tokens, self.limits.batched_tokens) < cache.load_ns(ends):
                return [on_gpu] * len(ends)
        return ends

    def _skip_preemption(self, victim: Job, index: int) -> int | None:
        if victim.is_loading or self._tiered.draining:  # a copy pins blocks that would do, so sit this step out
            self.admits = False
            return index + 1
        if victim.is_in_flight():  # its blocks are still being written: it gets no grant, and can go next time
            self.admits = False
            return len(self.running)
        return super()._skip_preemption(victim, index)

    def _preempt(self, victim: Job) -> None:
        if self._swaps and (space := self._tiered.swap_out(victim)) is not None:
            self._swapped[victim] = space
            self._swap_counts[victim.request.index] += 1
        super()._preempt(victim)

    def _finish(self, job: Job) -> None:
        if self.trace.answers_recur:
            self._tiered.write_through(job, job.settled_tokens)
        super()._finish(job)

    def _blocks_for_jump(self) -> int:
        """An eviction that must be written back delays a step."""
        return self.pool.empty_blocks if self._tiered.writes_back else self.pool.free_blocks
