"""SGLang's scheduler. Compiled."""

from dataclasses import dataclass

from mypy_extensions import i64

from kvsim.cache.radix import ServingRadixCache
from kvsim.cache.records import NEVER
from kvsim.cache.watch import NOBODY
from kvsim.costs.step import Batch, StepCost
from kvsim.scheduling.interface import Scheduler
from kvsim.scheduling.job import Job
from kvsim.scheduling.log import RequestLog
from kvsim.scheduling.sglang_budget import RETRACTION_STEPS, AnswerShare, PrefillBudget
from kvsim.scheduling.sglang_queue import SglangQueue
from kvsim.scheduling.step import Step
from kvsim_traces.blocks import BlockedTrace, Request


@dataclass
class SglangParts:
    """What the scheduler is put together from, besides its cache."""

    trace: BlockedTrace
    queue: SglangQueue
    cost: StepCost
    log: RequestLog
    prefill_tokens: int  # in one step; a whole number of blocks
    sequences: int
    conservativeness: float
    overlaps: bool


class SglangScheduler(Scheduler):
    """Plans a step that is all prefill if it can, and else one that is all decode.

    A request is admitted if it fits beside an estimate of what the running ones will still need. When that proves too
    low, requests are retracted, which is SGLang's word for preempted.
    """

    def __init__(self, cache: ServingRadixCache, parts: SglangParts) -> None:
        super().__init__(cache, 2 if parts.overlaps else 1, parts.log)
        self._cache = cache
        self._parts = parts
        self._queue = parts.queue
        self._answer_share = AnswerShare(parts.conservativeness)
        self._decoding: list[Job] = []  # SGLang's running batch; `running` also has those that prefill or wind up
        self._chunked: Job | None = None  # the one request that may be in the middle of its prefill
        self._is_full = False  # nobody is admitted until a request leaves
        self._last = Step(-1, Batch(parts.cost))  # the latest plan
        self._newcomers = 0  # the arrivals since then
        self._prefills_in_flight = 0

    def submit(self, request: Request) -> None:
        cache = self._cache
        job = Job(request, cache.clock.now_ns, self._parts.trace)
        self.log.arrival_ns[request.index] = job.arrival_ns
        if job.final_tokens + cache.block_size < cache.capacity_blocks * cache.block_size:
            cache.requests.arrive(request, job.arrival_ns)
            self._queue.waiting.add(job)
            self._newcomers += 1
        else:  # even an empty cache would not admit it, or not again after a retraction
            self.log.end(job, NEVER)

    def waiting_count(self) -> int:
        return len(self._queue.jobs)

    def has_work(self) -> bool:
        return len(self.running) + self.waiting_count() > 0 or self._last.batch.tokens > 0

    def schedule(self) -> Step:
        if not self.running and self.waiting_count() == self._newcomers and not self._last.batch.tokens:
            self._answer_share.reset()  # the server has been idle
        self._carry_over()
        step = Step(self._last.number + 1, Batch(self._parts.cost))
        if self._may_prefill():
            self._fill_prefill(step)
        if step.chunks:
            self._allocate_prefill(step)
        elif self._prepare_decode():
            self._allocate_decodes(1)
            for job in self._decoding:
                step.grant(job, 1)
        if step.batch.tokens:
            self._cache.step += 1
        self._last, self._newcomers = step, 0
        return step

    def complete(self, step: Step) -> None:
        if step.chunks:
            self._prefills_in_flight -= 1
            if not step.chunks[-1].is_last:
                step.chunks[-1].job.awaited_chunks -= 1
        for job in step.sampling:
            job.awaited_samples -= 1
            if not job.is_running:  # it was retracted since, and loses this token
                continue
            job.tokens += 1
            if step.chunks or job.has_finished():
                self._cache.store(job, job.tokens - 1)
            if job.has_finished():
                self._stop_running(job)
                self.log.end(job, self._cache.clock.now_ns)

    # The decode jump. No quiet step orders the queue, so none walks the tree.

    def quiet_steps(self, most: int) -> int:
        may_admit = self.waiting_count() > 0 and not self._is_full
        if may_admit or self._prefills_in_flight or not self.running:
            return 0
        steps: i64 = most
        for job in self.running:
            if job.awaited_samples != self.depth:
                return 0
            steps = min(steps, job.final_tokens - job.tokens - self.depth)
        while steps > 0 and not self._decodes_fit(steps):
            steps >>= 1
        return max(steps, 0)

    def decode_batch(self) -> Batch:
        batch = Batch(self._parts.cost)
        for job in self._decoding:
            batch.add_decode(job.computed_tokens, 1, 1, 1)
        return batch

    def decode(self, steps: i64) -> None:
        self._allocate_decodes(steps)
        for job in self._decoding:
            job.tokens += steps
            job.computed_tokens += steps
        self._answer_share.decay(steps)
        self._cache.step += steps

    # Prefill.

    def _carry_over(self) -> None:
        """Stores the latest chunk, lets those that were prefilled join the decodes, and drops those that finished."""
        chunked = self._chunked
        if chunked is not None and chunked.last_step == self._last.number:
            self._cache.store(chunked, chunked.computed_tokens)
        was_empty, joined = not self._decoding, self._decoding + [chunk.job for chunk in self._last.chunks]
        self._decoding = [job for job in joined if job.is_running and job is not chunked]
        if was_empty or len(self._decoding) < len(joined):
            self._is_full = False

    def _may_prefill(self) -> bool:
        if self._chunked is not None:
            return True
        if self._is_full or not self._queue.jobs:
            return False
        self._is_full = len(self._decoding) >= self._parts.sequences
        return not self._is_full

    def _fill_prefill(self, step: Step) -> None:
        candidates = self._queue.order()
        budget = PrefillBudget(self._cache, self._parts.prefill_tokens, self._decoding, self._answer_share.value)
        if (job := self._chunked) is not None:
            tokens = min(budget.left_tokens, int(budget.room_tokens()), int(job.tokens - job.computed_tokens))
            if tokens <= 0:
                return
            self._prefill(job, tokens, step, budget)
        for _ in range(candidates):
            if budget.left_tokens <= 0 < budget.room_tokens():
                return
            if len(step.chunks) + len(self._decoding) >= self._parts.sequences:
                self._is_full = True
            if self._is_full or not self._try_to_admit(self._queue.jobs[0], step, budget):
                return
            self._queue.pop()
            self._is_full = budget.room_tokens() <= 0
            if self._is_full:
                return

    def _try_to_admit(self, job: Job, step: Step, budget: PrefillBudget) -> bool:
        """Admits a request if there is room, with as much of its prefill as the step can still take."""
        cache = self._cache
        hit_tokens = cache.lock_hit(job)
        tokens = int(job.tokens) - hit_tokens
        if not budget.has_room_for(job, tokens):
            cache.release(job)
            self._is_full = len(step.chunks) + len(self._decoding) > 0
            return False
        cache.requests.admit(job.request, job.arrival_ns)
        self.log.admit(job, hit_tokens, cache.clock.now_ns)
        job.computed_tokens, job.is_running = hit_tokens, True
        self.running.append(job)
        self._prefill(job, min(tokens, budget.left_tokens), step, budget)
        return True

    def _prefill(self, job: Job, tokens: int, step: Step, budget: PrefillBudget) -> None:
        step.grant(job, tokens)
        budget.spend(job, tokens)
        self._chunked = job if job.is_prefilling else None

    def _allocate_prefill(self, step: Step) -> None:
        """With blocks of several tokens, SGLang evicts for a spare block for each request."""
        cache = self._cache
        spare_blocks = len(step.chunks) if cache.block_size > 1 else 0
        taker = step.chunks[0].job.request.index if len(step.chunks) == 1 else NOBODY
        cache.evict_for(cache.blocks_for(step.batch.tokens) + spare_blocks, taker)
        for chunk in step.chunks:
            cache.grow(chunk.job, chunk.end_token)
        self._prefills_in_flight += 1

    # Decode.

    def _prepare_decode(self) -> bool:
        """Leaves in `_decoding` those that can have another token. Returns whether to decode now."""
        before = len(self._decoding)
        self._decoding = [job for job in self._decoding if job.expected_tokens() < job.final_tokens]
        some_end = len(self._decoding) < before
        if some_end:
            self._is_full = False
        if not self._decoding:
            return False
        if self._decodes_fit(1):
            self._answer_share.decay(1)
            return True
        self._cache.evict_for(self._blocks_to_decode(1))
        if some_end:  # their blocks are about to be free
            return False
        self._retract()
        return len(self._decoding) > 0

    def _retract(self) -> None:
        """Those with the shortest answers so far go first, and of them those with the longest prompts."""
        self._decoding.sort(key=lambda job: (job.prompt_tokens - job.tokens, job.prompt_tokens))
        while not self._decodes_fit(1):
            victim = self._decoding.pop()
            self._stop_running(victim)
            self._cache.evict_for(self._cache.blocks_for(RETRACTION_STEPS * len(self._decoding)))
            self.log.preemptions[victim.request.index] += 1
            victim.is_prefilling = True
            self._queue.waiting.add(victim)
        self._is_full = False
        self._answer_share.set_after_retraction(self._decoding)

    def _allocate_decodes(self, steps: int) -> None:
        """Before each step, SGLang evicts as if every request needed a new block."""
        self._cache.evict_for(self._blocks_to_decode(steps - 1) + len(self._decoding))
        for job in self._decoding:
            self._cache.grow(job, job.computed_tokens + steps)

    def _decodes_fit(self, steps: int) -> bool:
        free_blocks = self._cache.free_blocks()
        most_blocks = len(self._decoding) * self._cache.blocks_for(steps)
        return most_blocks <= free_blocks or self._blocks_to_decode(steps) <= free_blocks

    def _blocks_to_decode(self, steps: int) -> int:
        blocks = 0
        for job in self._decoding:
            blocks += self._cache.blocks_to_grow(job, job.computed_tokens + steps)
        return blocks

    def _stop_running(self, job: Job) -> None:
        job.is_running = False
        self.running.remove(job)
        self._cache.release(job)
