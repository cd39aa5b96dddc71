"""vLLM's scheduler. Compiled."""

from mypy_extensions import i64

from kvsim.cache.paged import PagedCache
from kvsim.cache.records import NEVER
from kvsim.costs.step import Batch, StepCost
from kvsim.scheduling.interface import Scheduler
from kvsim.scheduling.job import Job
from kvsim.scheduling.limits import SchedulerLimits
from kvsim.scheduling.log import RequestLog
from kvsim.scheduling.queue import WaitingQueue
from kvsim.scheduling.step import Chunk, Step
from kvsim_traces.blocks import BlockedTrace, Request


class SchedulerParts:
    """What a scheduler of vLLM's kind is put together from, besides its cache."""

    def __init__(
        self, trace: BlockedTrace, limits: SchedulerLimits, waiting: WaitingQueue, cost: StepCost, log: RequestLog
    ) -> None:
        self.trace = trace
        self.limits = limits
        self.waiting = waiting
        self.cost = cost
        self.log = log


class VllmScheduler(Scheduler):
    """Spends each step's budget of tokens on the running requests first, and then on those that wait.

    Prefill and decode are one mechanism: a request wants the tokens that it has and that have no KV yet. When blocks
    run out, a running request is preempted, and computes again what it no longer finds in the cache.
    """

    def __init__(self, cache: PagedCache, parts: SchedulerParts) -> None:
        super().__init__(cache, 1)
        self.cache = cache
        self.pool = cache.pool
        self.trace = parts.trace
        self.limits = parts.limits
        self.waiting = parts.waiting
        self.cost = parts.cost
        self.log = parts.log
        self._chunk_tokens: i64 = 0  # the most that one request gets in the step being planned
        self._all_fitted = True  # in that step, no running request has been short of blocks
        self._admission_is_over = False  # more steps of decoding would admit nobody
        self._has_work = False

    def submit(self, request: Request) -> None:
        job = Job(request, self.pool.clock.now_ns, self.trace)
        self.log.arrival_ns[request.index] = job.arrival_ns
        self._has_work = True
        if self._can_ever_fit(job):
            self.cache.arrive(job)
            self.waiting.add(job)
        else:
            self.log.end(job, NEVER)

    def waiting_count(self) -> int:
        return len(self.waiting.jobs)

    def has_work(self) -> bool:
        return self._has_work

    def schedule(self) -> Step:
        limits, step = self.limits, Step(Batch(self.cost))
        has_rivals = limits.long_prefill_tokens and len(self.running) + self.waiting_count() > 1
        self._chunk_tokens = limits.long_prefill_tokens if has_rivals else limits.batched_tokens
        self._all_fitted = True
        self._serve_running(step)
        self._admission_is_over = self._all_fitted and self._admit_waiting(step)
        self._has_work = step.batch.tokens > 0
        if step.batch.tokens:
            self._count_steps(1)
        return step

    def launch(self, step: Step) -> None:
        for chunk in step.chunks:
            job = chunk.job
            if chunk.end_token == job.tokens == job.prompt_tokens:
                self.log.first_token_ns[job.request.index] = step.end_ns

    def complete(self, step: Step) -> None:
        for chunk in step.chunks:
            chunk.job.settled_tokens = chunk.end_token
        for job in step.sampling:
            job.awaited_results -= 1
            job.settled_tokens = job.tokens
            job.tokens += 1
            if job.tokens == job.final_tokens:
                self._finish(job)
            elif job.settled_tokens >= job.shed_at_tokens:
                self.cache.shed_after_step(job)

    def quiet_steps(self, most: int) -> int:
        if not self._admission_is_over:
            return 0
        steps: i64 = most
        for job in self.running:
            if job.awaited_results != self.depth:
                return 0
            steps = min(steps, min(job.final_tokens - job.tokens - 1, job.shed_at_tokens - job.computed_tokens))
        while steps > 0 and not self._decodes_fit(steps, self._blocks_for_jump()):
            steps >>= 1
        return max(steps, 0)

    def newcomer_may_run(self) -> bool:
        return self.waiting.newcomer_may_lead()

    def decode_batch(self) -> Batch:
        batch = Batch(self.cost)
        for job in self.running:
            batch.add(job.computed_tokens - job.dropped_tokens, 1, True)
        return batch

    def can_decode_at_once(self, steps: int) -> bool:
        return self.pool.batches or self._decodes_fit(steps, self.pool.empty_blocks)

    def decode(self, steps: i64) -> None:
        for job in self.running:
            job.tokens += steps
            job.computed_tokens += steps
            job.settled_tokens = job.tokens - 1
            job.cacheable_tokens = job.tokens
            if job.computed_tokens > job.allocated_tokens:
                self.cache.grow(job, job.computed_tokens)
        self._count_steps(steps)

    def _serve_running(self, step: Step) -> None:
        running, batch, budget = self.running, step.batch, self.limits.batched_tokens
        index = 0
        while index < len(running) and batch.tokens < budget:
            job = running[index]
            tokens = self._grantable(job.tokens - job.computed_tokens, step)
            if job.is_loading:
                index += 1
            elif self._fits(job, tokens):
                self._grant(job, tokens, step)
                index += 1
            else:
                self._all_fitted = False
                victim = self.waiting.victim(running)
                if self._may_preempt(victim):
                    self._preempt(victim)
                else:
                    index += 1

    def _admit_waiting(self, step: Step) -> bool:
        """Admits from the front of the queue. Returns whether more steps of decoding would admit nobody else."""
        waiting, limits = self.waiting.jobs, self.limits
        while waiting and len(self.running) < limits.sequences:
            if step.batch.tokens == limits.batched_tokens:
                return False
            if not self._try_to_admit(waiting[0], step):
                return limits.reserves_prompt  # otherwise an eviction can shrink what the request must pin
            waiting.popleft()
        return True

    def _try_to_admit(self, job: Job, step: Step) -> bool:
        hit_tokens = self.cache.look_up(job)
        tokens = self._grantable(job.tokens - hit_tokens, step)
        if not self._has_room_for(job, hit_tokens + tokens):
            return False
        self._admit(job, hit_tokens)
        self._grant(job, tokens, step)
        return True

    def _has_room_for(self, job: Job, chunk_end_token: i64) -> bool:
        needed = self.cache.blocks_to_admit(job, job.tokens if self.limits.reserves_prompt else chunk_end_token)
        return needed + (self.limits.watermark_blocks if self.running else 0) <= self.pool.free_blocks

    def _admit(self, job: Job, hit_tokens: i64) -> None:
        self.cache.admit(job)
        self.log.admit(job, hit_tokens, self.pool.clock.now_ns)
        job.computed_tokens = job.settled_tokens = job.cacheable_tokens = hit_tokens
        self.running.append(job)

    def _grantable(self, wanted_tokens: i64, step: Step) -> i64:
        return min(min(wanted_tokens, self._chunk_tokens), self.limits.batched_tokens - step.batch.tokens)

    def _fits(self, job: Job, tokens: i64) -> bool:
        end = job.computed_tokens + tokens
        return end <= job.allocated_tokens or self.cache.blocks_to_grow(job, end) <= self.pool.free_blocks

    def _grant(self, job: Job, tokens: i64, step: Step) -> None:
        before = job.computed_tokens
        end = job.computed_tokens = job.cacheable_tokens = before + tokens
        samples = end == job.tokens
        step.batch.add(before - job.dropped_tokens, tokens, samples)
        if end > job.allocated_tokens:
            self.cache.grow(job, end)
        if before < job.prompt_tokens:
            # Blocks are cached before they are computed, so a request admitted later in this step can hit them.
            self.cache.cache_blocks(job, before, min(end, job.prompt_tokens))
            step.chunks.append(Chunk(job, end))
        if samples:
            job.awaited_results += 1
            step.sampling.append(job)

    def _may_preempt(self, victim: Job) -> bool:
        return True

    def _preempt(self, victim: Job) -> None:
        _remove(self.running, victim)
        self.cache.release(victim)
        self.log.preemptions[victim.request.index] += 1
        if self._can_ever_fit(victim):  # one that has dropped blocks must compute them all again
            self.waiting.add_preempted(victim)
        else:
            self.log.end(victim, NEVER)

    def _finish(self, job: Job) -> None:
        _remove(self.running, job)
        self.cache.release(job)
        self.log.end(job, self.pool.clock.now_ns)

    def _can_ever_fit(self, job: Job) -> bool:
        return self.cache.can_ever_fit(job, job.final_tokens - 1)  # the last token never gets KV

    def _blocks_for_jump(self) -> int:
        return self.pool.free_blocks

    def _decodes_fit(self, steps: i64, blocks: i64) -> bool:
        cache = self.cache
        if len(self.running) * cache.most_blocks_to_decode(steps) > blocks:
            for job in self.running:
                blocks -= cache.blocks_to_grow(job, job.computed_tokens + steps)
        return blocks >= 0

    def _count_steps(self, steps: int) -> None:
        self.steps += steps
        self.pool.step = self.steps


def _remove(jobs: list[Job], job: Job) -> None:
    """`list.remove` would ask each job before it whether it is equal, which takes several times as long."""
    index = 0
    while jobs[index] is not job:
        index += 1
    jobs.pop(index)
