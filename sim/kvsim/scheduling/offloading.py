"""vLLM's scheduler with its offloading connector, which is the CPU tier. Compiled."""

from mypy_extensions import i64

from kvsim.cache.sequence import ENDLESS_TOKENS
from kvsim.cache.tiers.offloading_cache import BUSY, Offload, OffloadingCache
from kvsim.costs.step import recompute_ns
from kvsim.scheduling.job import Job
from kvsim.scheduling.parts import SchedulerParts
from kvsim.scheduling.step import Step
from kvsim.scheduling.transfer_timing import TransferTiming
from kvsim.scheduling.vllm import Admission, VllmScheduler


class OffloadingScheduler(VllmScheduler):
    """A request with a hit in the tier takes its blocks and is *parked* until they are loaded.

    Parked requests are admitted ahead of those that wait. Each plan ends with offers of new chunks to the tier.
    """

    def __init__(
        self,
        cache: OffloadingCache,
        parts: SchedulerParts,
        timing: TransferTiming,
        shares_tier: bool,
        recomputes_if_sooner: bool,
    ) -> None:
        super().__init__(cache, parts)
        self.is_independent = not shares_tier
        self._tier = cache
        self._timing = timing
        self._recomputes_if_sooner = recomputes_if_sooner
        self._cpu_hit_tokens = parts.log.records.column("cpu_hit_tokens")
        self._parked: list[Job] = []
        self._offering: dict[Job, Offload] = {}  # the running requests with chunks still to offer, in their order
        self._finished: list[Offload] = []  # since the latest plan
        self._unreleased: list[tuple[int, Job]] = []  # finished requests, each with the step that frees its blocks
        self._latest_busy_step = 0

        # Of the latest plan.
        self._preempted: list[Job] = []
        self._admitted_without_load: list[Job] = []
        self._awaits_copy = False

    def waiting_count(self) -> int:
        return len(self.waiting.jobs) + len(self._parked)

    def has_work(self) -> bool:
        return super().has_work() or self._timing.needs_step()

    def idle_until_ns(self) -> int:
        return self._timing.wake_ns

    def schedule(self) -> Step:
        self._tier.store.catch_up()
        self._admitted_without_load.clear()
        self._awaits_copy = False
        step = super().schedule()
        if step.batch.tokens:
            self._latest_busy_step = step.number
        if self._offering or self._finished:
            self._make_offers(step)
        if self._preempted or self._tier.overwrites.watched:
            self._flush(step)
        self._timing.end_plan(step, self._awaits_copy or bool(self._parked))
        return step

    def launch(self, step: Step) -> None:
        super().launch(step)
        self._timing.launch(step)

    def complete(self, step: Step) -> None:
        while self._unreleased and self._unreleased[0][0] == step.number:
            self.cache.release(self._unreleased.pop(0)[1])
        super().complete(step)
        if self._timing.complete(step) and self._has_requests():
            self.has_news = True

    def quiet_steps(self, most: int) -> int:
        if self._parked or self._unreleased or self._tier.overwrites.watched or self._timing.needs_step():
            return 0
        may_admit = bool(self.waiting.jobs) and len(self.running) < self.limits.sequences
        if may_admit and (self._tier.store.transfers > 0 or not self.is_independent):
            return 0  # the head of the queue could meet a chunk that is being copied, and be overtaken
        for job, offload in self._offering.items():
            most = min(most, self._tier.next_offer_tokens(offload) - job.tokens - 1)
        return super().quiet_steps(most) if most > 0 else 0

    # Loads.

    def _admit_queued(self, step: Step) -> bool:
        parked, place, has_room = self._parked, 0, True
        self.waiting.sort(parked)
        while place < len(parked):
            if len(self.running) == self.limits.sequences or step.batch.tokens == self.limits.batched_tokens:
                return False
            job = parked[place]
            if self._tier.offload_of(job).visit.transfers:
                place += 1
            elif self._try_to_resume(job, step):
                del parked[place]
            elif self.running or self._unreleased:
                return False
            else:  # only the parked requests behind it can free blocks, so waiting for room would never end
                place, has_room = place + 1, False
        return has_room and super()._admit_queued(step)

    def _try_to_admit(self, job: Job, step: Step) -> Admission:
        offload, gpu_tokens = self._tier.offload_of(job), self.cache.look_up(job)
        hit_tokens = self._tier.look_below(offload, gpu_tokens)
        if hit_tokens == BUSY:
            self._awaits_copy = True
            return Admission.PASSED_OVER
        if hit_tokens == gpu_tokens or self._is_sooner_computed(gpu_tokens, hit_tokens):
            self._admitted_without_load.append(job)  # unless it finds no room, which ends the plan's admissions
            return self._admit_if_room(job, gpu_tokens, step)
        if not self._has_room_to_load(job, hit_tokens, step):
            return Admission.NO_ROOM
        if not job.was_admitted:
            self._cpu_hit_tokens[job.request.index] = hit_tokens - gpu_tokens
        self.cache.admit(job)
        self.log.admit(job, hit_tokens, self.pool.clock.now_ns)
        job.computed_tokens = hit_tokens
        self._timing.start(self._tier.load(offload, gpu_tokens, hit_tokens), step)
        self._parked.append(job)
        return Admission.ADMITTED

    def _is_sooner_computed(self, gpu_tokens: i64, hit_tokens: i64) -> bool:
        if not self._recomputes_if_sooner:
            return False
        tokens = hit_tokens - gpu_tokens
        load_ns = self._timing.load_ns(tokens // self.cache.block_size)
        return recompute_ns(self.cost, gpu_tokens, tokens, self.limits.batched_tokens) < load_ns

    def _has_room_to_load(self, job: Job, hit_tokens: i64, step: Step) -> bool:
        """A parked request is never preempted, so a load must leave what earlier prefills still need."""
        needed, drafts = self.cache.blocks_to_admit(job, hit_tokens), self.decoding.draft_tokens
        beyond = 1 + drafts + self.decoding.lookahead_tokens if drafts else 0
        needed += self.cache.group.blocks_for(beyond)  # for its own first step with drafts
        for other in self._parked:
            needed += self.cache.blocks_to_grow(other, other.tokens + beyond)
        for other in self.running:
            if other.is_prefilling:
                needed += self.cache.blocks_to_grow(other, other.tokens + beyond)
        for chunk in step.chunks:  # a prefill that ends in this plan still counts, unless it is only this one grant
            if chunk.is_last and chunk.job not in self._admitted_without_load:
                needed += self.cache.blocks_to_grow(chunk.job, chunk.job.tokens + beyond)
        if self.limits.reserves_prompt:
            needed = max(needed, self.cache.blocks_to_admit(job, job.tokens))
        return self._can_spare(needed)

    def _try_to_resume(self, job: Job, step: Step) -> bool:
        """Admits a parked request whose load has landed, if there is room for it to compute."""
        self.cache.cache_blocks(job, job.hit_blocks * self.cache.block_size, job.computed_tokens)
        start = job.computed_tokens = min(job.computed_tokens, job.tokens - 1)
        tokens = self._first_grant(job, start, step)
        end = start + tokens + self.decoding.lookahead_tokens
        needed = self.cache.blocks_to_grow(job, max(end, job.tokens) if self.limits.reserves_prompt else end)
        if tokens == 0 or not self._can_spare(needed):
            return False
        self._start_running(job, start)
        self._grant(job, tokens, step)
        return True

    # Stores.

    def _start_running(self, job: Job, hit_tokens: i64) -> None:
        super()._start_running(job, hit_tokens)
        self._offering[job] = self._tier.offload_of(job)

    def _make_offers(self, step: Step) -> None:
        for job, offload in list(self._offering.items()):
            if job.last_step == step.number:
                self._offer(offload, min(job.computed_tokens, job.tokens), step)
            if self._tier.next_offer_tokens(offload) == ENDLESS_TOKENS:
                del self._offering[job]
        if len(self._finished) > 1:
            self._finished.sort(key=_request_index)  # vLLM's own order differs from one process to the next
        for offload in self._finished:
            self._offer(offload, offload.sequence.tokens - 1, step)
        for offload in self._finished:
            self._tier.finish(offload)
        self._finished.clear()

    def _offer(self, offload: Offload, tokens: i64, step: Step) -> None:
        if (store := self._tier.offer(offload, tokens)) is not None:
            self._timing.start(store, step)

    def _flush(self, step: Step) -> None:
        """Makes a step wait for the stores whose blocks it may overwrite."""
        stores = self._tier.overwrites.overtaken_stores()
        for job in self._preempted:
            stores += self._tier.offload_of(job).visit.transfers
        self._preempted.clear()
        for store in stores:
            self._timing.flush(store, step)

    # A block that a step in flight may write is not handed out again, since a load could race with that step.

    def _skip_preemption(self, victim: Job, index: int) -> int | None:
        in_this_plan = 1 if victim.last_step == self._planned - 1 else 0
        if victim.awaited_samples + victim.awaited_chunks > in_this_plan:
            return len(self.running)
        return super()._skip_preemption(victim, index)

    def _preempt(self, victim: Job) -> None:
        self._preempted.append(victim)
        self.has_news = True  # even if this plan turns out empty
        super()._preempt(victim)

    def _release(self, job: Job) -> None:
        self._offering.pop(job, None)
        if job.has_finished():
            self._finished.append(self._tier.retire(job))
        if job.is_in_flight():
            self._unreleased.append((self._latest_busy_step, job))
        else:
            self.cache.release(job)


def _request_index(offload: Offload) -> int:
    return offload.visit.request
