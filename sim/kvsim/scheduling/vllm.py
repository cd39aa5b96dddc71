"""vLLM's scheduler. Compiled."""

from enum import Enum
from typing import Final

from mypy_extensions import i64

from kvsim.cache.paged import PagedCache
from kvsim.cache.records import NEVER
from kvsim.costs.step import Batch
from kvsim.scheduling.interface import Scheduler
from kvsim.scheduling.job import Job
from kvsim.scheduling.outlet import Outlet
from kvsim.scheduling.parts import SchedulerParts
from kvsim.scheduling.quiet import QuietSteps
from kvsim.scheduling.step import Step
from kvsim_traces.blocks import Request

_PATIENCE_PLANS: Final = 100


class Admission(Enum):
    """What became of a waiting request in one step."""

    ADMITTED = 1
    PASSED_OVER = 2  # it keeps its place, and those behind it get their turn
    NO_ROOM = 3  # nobody overtakes it
    NOT_NOW = 4  # the same, but for a reason that may be gone by the next step


class VllmScheduler(Scheduler):
    """Spends each step's budget of tokens on the running requests first, and then on those that wait.

    Prefill and decode are one mechanism: a request wants those of its tokens that have no KV yet. Under async
    scheduling that includes the tokens that steps in flight are about to sample. When blocks run out, a running request
    is preempted, and later computes again what it no longer finds in the cache.
    """

    def __init__(self, cache: PagedCache, parts: SchedulerParts) -> None:
        super().__init__(cache, parts.limits.depth, parts.log)
        self.cache = cache
        self.pool = cache.pool
        self.trace = parts.trace
        self.limits = parts.limits
        self.waiting = parts.waiting
        self.decoding = parts.decoding
        self.cost = parts.cost
        self.outlet = Outlet()
        self._quiet = QuietSteps(self.running, cache, parts.limits)
        self.has_news = False  # something has happened since the latest plan
        self._planned: i64 = 0
        self._fruitless_plans: i64 = 0  # those that have preempted since a token was last sampled
        self._busy_steps: i64 = 0  # those in flight that have tokens
        self._steady_from: i64 = 0  # from this step on, none in flight has a grant for a preempted request

        # Of the latest plan.
        self.admits = True  # no running request was short of blocks
        self.admission_is_over = False  # more steps of decoding would admit nobody
        self._chunk_tokens: i64 = 0  # the most that one request gets

    def submit(self, request: Request) -> None:
        job = Job(request, self.pool.clock.now_ns, self.trace)
        self.log.arrival_ns[request.index] = job.arrival_ns
        self.has_news = True
        if self._can_ever_fit(job):
            self.cache.arrive(job)
            self.waiting.add(job)
        else:
            self.log.end(job, NEVER)

    def waiting_count(self) -> int:
        return len(self.waiting.jobs)

    def has_work(self) -> bool:
        return self.has_news or (self._busy_steps > 0 and self._has_requests())

    def schedule(self) -> Step:
        limits, step = self.limits, Step(self._planned, Batch(self.cost))
        has_rivals = limits.long_prefill_tokens > 0 and len(self.running) + self.waiting_count() > 1
        self._chunk_tokens = limits.long_prefill_tokens if has_rivals else limits.batched_tokens
        self._planned += 1
        self.has_news, self.admits = False, True
        self.cache.group.start_step()
        self._serve_running(step)
        self.admission_is_over = self.admits and self._admit_waiting(step)
        if step.batch.tokens:
            self._busy_steps += 1
            self.pool.step += 1
        return step

    def complete(self, step: Step) -> None:
        for chunk in step.chunks:
            if not chunk.is_last:
                chunk.job.awaited_chunks -= 1
                chunk.job.settled_tokens = chunk.end_token
        for job in step.sampling:
            self._fruitless_plans = 0
            job.awaited_samples -= 1
            if not job.has_finished():  # after a stop token, the steps that were planned ahead are wasted
                self._emit(job, self.decoding.emitted_tokens(job, step))
        if step.batch.tokens:
            self._busy_steps -= 1
            self.has_news = self.has_news or self._has_requests()

    def let_go(self, job: Job) -> None:
        """Frees the blocks of a request that the outlet took."""
        self._release(job)
        self.has_news = True

    # The decode jump.

    def quiet_steps(self, most: int) -> int:
        is_steady = self.admission_is_over and self._planned > self._steady_from and self.waiting.is_steady()
        if not is_steady or not self.running or self.decoding.draft_tokens:
            return 0
        return self._quiet.count(most, self._blocks_for_jump())

    def newcomer_may_run(self) -> bool:
        return not self.waiting.jobs or self.waiting.newcomer_may_lead()

    def decode_batch(self) -> Batch:
        return self._quiet.first_batch(self.cost)

    def decode_stride(self, steps: i64) -> i64:
        return self._quiet.stride(steps)

    def decode(self, steps: i64) -> None:
        self._quiet.carry_out(steps)

    def _blocks_for_jump(self) -> int:
        return self.pool.free_blocks

    # The running requests.

    def _serve_running(self, step: Step) -> None:
        running, budget = self.running, self.limits.batched_tokens
        index: i64 = 0
        while index < len(running) and step.batch.tokens < budget:
            job = running[index]
            tokens = self._grantable(job.expected_tokens() + job.drafts - job.computed_tokens, step)
            if job.is_prefilling:
                tokens = self.cache.chunk_tokens_from(job, job.computed_tokens, tokens)
            awaits_its_end = self.limits.foresees_ends and job.tokens + job.awaited_samples >= job.final_tokens
            if job.is_loading or awaits_its_end or tokens == 0:
                index += 1
                continue
            self.cache.slide(job)
            if self._fits(job, tokens):
                self._grant(job, tokens, step)
                index += 1
            else:
                index = self._make_room(index, tokens, step)

    def _make_room(self, index: i64, tokens: i64, step: Step) -> i64:
        """Preempts until the running request at an index can have its tokens. Returns the index to go on from."""
        job = self.running[index]
        while not self._fits(job, tokens):
            victim = self.waiting.victim(self.running)
            if (later := self._skip_preemption(victim, index)) is not None:
                return later
            if victim.last_step == step.number:
                step.withdraw(victim)
            if _index_of(victim, self.running) < index:
                index -= 1
            self._preempt(victim)
            if victim is job:
                return index
        self._grant(job, tokens, step)
        return index + 1

    def _skip_preemption(self, victim: Job, index: int) -> int | None:
        """If the victim may not be preempted now: the index of the running request to go on from."""
        if not self.outlet.defers_preemption(victim):
            return None
        self.admits = False
        return index + 1

    def _preempt(self, victim: Job) -> None:
        if self.admits:
            self._fruitless_plans += 1
        self.admits = False
        self._steady_from = self._planned + self.depth - 1
        self._stop_running(victim)
        self._release(victim)
        self.log.preemptions[victim.request.index] += 1
        victim.is_prefilling, victim.drafts = True, 0
        self.has_news = self.has_news or not self.running  # no step may be left to prompt the next plan
        # One that has dropped blocks must compute them all again.
        if self._can_ever_fit(victim) and not self._is_stuck(victim):
            self.waiting.add_preempted(victim)
        else:
            victim.tokens = victim.final_tokens
            self.log.end(victim, NEVER)

    def _is_stuck(self, victim: Job) -> bool:
        """Whether plans have preempted, and sampled nothing, for far longer than any of the prefills would take.

        Requests can preempt each other, or one itself, for ever. vLLM would hang; here the victim is given up.
        """
        if self._fruitless_plans <= _PATIENCE_PLANS:
            return False
        longest = max(job.tokens for job in [victim, *self.running])
        if self._fruitless_plans <= _PATIENCE_PLANS + 4 * longest // min(self.cache.block_size, self._chunk_tokens):
            return False
        self._fruitless_plans = 0
        return True

    # The waiting requests.

    def _admit_waiting(self, step: Step) -> bool:
        """Returns whether more steps of decoding would admit nobody else."""
        self.waiting.reorder()
        self.decoding.begin_admissions(step)
        return self._admit_queued(step)

    def _admit_queued(self, step: Step) -> bool:
        waiting, place, is_over = self.waiting.jobs, 0, True
        while place < len(waiting) and len(self.running) < self.limits.sequences:
            if step.batch.tokens == self.limits.batched_tokens:
                return False
            job = waiting[place]
            admission = Admission.PASSED_OVER if job.is_in_flight() else self._try_to_admit(job, step)
            if admission is Admission.ADMITTED:
                del waiting[place]
            elif admission is Admission.PASSED_OVER:
                place, is_over = place + 1, False
            else:
                return is_over and admission is Admission.NO_ROOM and self._stays_short(job)
        return is_over

    def _stays_short(self, waiting: Job) -> bool:
        """Whether a request that lacks blocks will go on lacking them while the others decode.

        Unless its whole prompt is tested, an eviction can shrink what it must pin. And a running request may let go of
        blocks before it next takes any, though from then on it takes as many as it lets go of.
        """
        group = self.cache.group
        if not self.limits.reserves_prompt or not group.slides:
            return self.limits.reserves_prompt
        needed: i64 = self._least_blocks_to_admit(waiting)
        for job in self.running:
            if self._can_spare(needed):
                return False
            needed -= group.blocks_behind(job.table, job, job.allocated_tokens - self.depth)
        return not self._can_spare(needed)

    def _least_blocks_to_admit(self, waiting: Job) -> int:
        return self.cache.group.least_blocks_to_admit(waiting.table, waiting)

    def _try_to_admit(self, job: Job, step: Step) -> Admission:
        return self._admit_if_room(job, self.cache.look_up(job), step)

    def _admit_if_room(self, job: Job, hit_tokens: i64, step: Step) -> Admission:
        tokens = self._first_grant(job, hit_tokens, step)
        if tokens == 0:
            return Admission.NOT_NOW
        if not self._has_room_for(job, hit_tokens + tokens):
            return Admission.NO_ROOM
        self._admit(job, hit_tokens)
        self._grant(job, tokens, step)
        return Admission.ADMITTED

    def _first_grant(self, job: Job, hit_tokens: i64, step: Step) -> i64:
        """0 means that the request must wait a step."""
        if tokens := self.decoding.padded_tokens(job, hit_tokens):
            return tokens if step.batch.tokens + tokens <= self.limits.batched_tokens else 0
        return self.cache.chunk_tokens_from(job, hit_tokens, self._grantable(job.tokens - hit_tokens, step))

    def _has_room_for(self, job: Job, chunk_end_token: i64) -> bool:
        needed = self.cache.blocks_to_admit(job, chunk_end_token + self.decoding.lookahead_tokens)
        if self.limits.reserves_prompt:
            needed = max(needed, self.cache.blocks_to_reserve(job))
        return self._can_spare(needed)

    def _can_spare(self, blocks: i64) -> bool:
        return blocks + (self.limits.watermark_blocks if self.running else 0) <= self.pool.free_blocks

    def _admit(self, job: Job, hit_tokens: i64) -> None:
        self.cache.admit(job)
        self.log.admit(job, hit_tokens, self.pool.clock.now_ns)
        self._start_running(job, hit_tokens)

    def _start_running(self, job: Job, hit_tokens: i64) -> None:
        job.computed_tokens = job.settled_tokens = job.cacheable_tokens = hit_tokens
        job.is_running = True
        self.running.append(job)

    # Grants and their results.

    def _grantable(self, wanted_tokens: i64, step: Step) -> i64:
        return min(min(wanted_tokens, self._chunk_tokens), self.limits.batched_tokens - step.batch.tokens)

    def _fits(self, job: Job, tokens: i64) -> bool:
        end = job.computed_tokens + tokens + self.decoding.lookahead_tokens
        return end <= job.allocated_tokens or self.cache.blocks_to_grow(job, end) <= self.pool.free_blocks

    def _grant(self, job: Job, tokens: i64, step: Step) -> None:
        start = job.computed_tokens
        if start + tokens + self.decoding.lookahead_tokens > job.allocated_tokens:
            self.cache.grow(job, start + tokens + self.decoding.lookahead_tokens)
        step.grant(job, tokens)
        job.cacheable_tokens = min(job.computed_tokens, job.tokens - self.trace.lookahead_tokens)
        if start < job.prompt_tokens:
            # Blocks are cached before they are computed, so a request admitted later in this step can hit them.
            self.cache.cache_blocks(job, start, min(job.cacheable_tokens, job.prompt_tokens))
        if not job.is_prefilling:
            job.drafts = self.decoding.draft_tokens

    def _emit(self, job: Job, tokens: i64) -> None:
        job.tokens += tokens
        job.settled_tokens = job.cacheable_tokens = job.tokens - 1
        if job.has_finished():
            self._finish(job)
        elif job.settled_tokens >= job.shed_at_tokens and job.is_running:
            self.cache.shed_after_step(job)

    def _finish(self, job: Job) -> None:
        self.has_news = True
        if job.is_running:
            self._stop_running(job)
            if self.outlet.takes(job):
                return
            self._release(job)
        else:  # it was preempted with its last token in flight
            self.waiting.jobs.remove(job)
        self.log.end(job, self.pool.clock.now_ns)

    def _stop_running(self, job: Job) -> None:
        job.is_running = False
        self.running.pop(_index_of(job, self.running))

    def _release(self, job: Job) -> None:
        self.cache.release(job)

    def _has_requests(self) -> bool:
        return len(self.running) + self.waiting_count() > 0

    def _can_ever_fit(self, job: Job) -> bool:
        """The last token never gets KV. Drafts take room beyond it."""
        beyond = self.decoding.draft_tokens + self.decoding.lookahead_tokens
        return self.cache.can_ever_fit(job, job.final_tokens - 1, beyond)


def _index_of(job: Job, jobs: list[Job]) -> i64:
    """`list.index` would ask each job before it whether it is equal, which takes several times as long."""
    index: i64 = 0
    while jobs[index] is not job:
        index += 1
    return index
