"""vLLM's scheduler with layer groups, over the modelled tiers. Compiled."""

from kvsim.cache.tiers.group_cache import GroupTieredCache
from kvsim.costs.step import recompute_ns
from kvsim.scheduling.job import Job
from kvsim.scheduling.parts import SchedulerParts
from kvsim.scheduling.step import Step
from kvsim.scheduling.tiered import TieredScheduler
from kvsim.scheduling.vllm import Admission


class GroupTieredScheduler(TieredScheduler):
    """Admits a request as if its whole hit were idle on the GPU. It then sits out until what was missing has come."""

    def __init__(
        self, cache: GroupTieredCache, parts: SchedulerParts, shares_tiers: bool, recomputes_if_sooner: bool
    ) -> None:
        super().__init__(cache, parts, shares_tiers, False, recomputes_if_sooner)
        self._grouped = cache

    def quiet_steps(self, most: int) -> int:
        if self._grouped.writes_back:  # a policy may evict what slides away at once, and that starts a copy
            for job in self.running:
                most = min(most, job.slide_at_tokens - job.tokens)
        return super().quiet_steps(most) if most > 0 else 0

    def _try_to_admit(self, job: Job, step: Step) -> Admission:
        cache = self._grouped
        gpu_tokens, ends = cache.look_up(job), cache.look_below(job)
        if ends[-1] == ends[0] or self._is_sooner_computed(job, ends):
            return self._admit_if_room(job, gpu_tokens, step)
        cache.extend_hit(job, ends[-1])
        hit_tokens = ends[-1] * cache.block_size
        tokens = self._first_grant(job, hit_tokens, step)
        if tokens == 0:
            return Admission.NOT_NOW
        if not self._has_room_for(job, hit_tokens + tokens):
            return Admission.NO_ROOM
        if not job.was_admitted:
            cache.record_hits(job, ends)
        self._admit(job, hit_tokens)
        cache.load_hit(job, self.decoding.lookahead_tokens, job.tokens if self.limits.reserves_prompt else 0)
        return Admission.ADMITTED

    def _is_sooner_computed(self, job: Job, ends: list[int]) -> bool:
        if not self._recomputes_if_sooner:
            return False
        size = self.cache.block_size
        compute_ns = recompute_ns(self.cost, ends[0] * size, (ends[-1] - ends[0]) * size, self.limits.batched_tokens)
        return compute_ns < self._grouped.hit_load_ns(job, ends[-1])

    def _least_blocks_to_admit(self, waiting: Job) -> int:
        """A copy that lands in a tier can lengthen its hit, and so shrink what its windows need."""
        return self._grouped.least_blocks_to_admit(waiting)
