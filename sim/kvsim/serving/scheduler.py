"""vLLM's scheduler: who gets tokens and blocks in a step. It has no clock. Compiled."""

from collections import deque

from kvsim.cache.pool import BlockPool, Hold
from kvsim.costs.step import Batch
from kvsim.serving.job import Job, Log
from kvsim_policies.token_eviction.cap import Cap
from kvsim_traces.blocks import Blocks


class Limits:
    def __init__(
        self, batched_tokens: int, sequences: int, watermark_blocks: int, long_prefill_tokens: int, reserve: bool
    ) -> None:
        self.batched_tokens = batched_tokens
        self.sequences = sequences
        self.watermark_blocks = watermark_blocks
        self.long_prefill_tokens = long_prefill_tokens
        self.reserve = reserve  # admit a request only if all of it would fit now


class Scheduler:
    def __init__(self, blocks: Blocks, pool: BlockPool, limits: Limits, log: Log, cap: Cap | None) -> None:
        self.cap = cap
        self.blocks = blocks
        self.pool = pool
        self.limits = limits
        self.log = log
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []  # in order of latest admission
        self.settled = False  # nobody can be admitted until a request arrives or ends
        self.starting: list[Job] = []  # those whose first token comes out of the step under way
        self._size = blocks.block_size

    def submit(self, request: int) -> None:
        job = Job(request, self.blocks)
        if self._can_ever_fit(job):
            self.waiting.append(job)
        else:
            self.log.ended += 1

    def schedule(self, batch: Batch) -> None:
        """Fills a batch: running requests first, then the queue in order."""
        limits = self.limits
        chunk = limits.batched_tokens
        if limits.long_prefill_tokens and len(self.running) + len(self.waiting) > 1:
            chunk = limits.long_prefill_tokens
        self.settled = self._serve_running(batch, chunk) and self._admit(batch, chunk)

    def complete(self) -> None:
        """Ends a step: each request that has caught up emits a token, and may finish."""
        finished = False
        for job in self.running:
            if job.done == job.tokens:
                job.tokens += 1
                if job.tokens == job.final_tokens:
                    finished = True
                    self._release(job)
                    self.log.finish_ns[job.request] = self.pool.now_ns
                    self.log.ended += 1
                elif self.cap is not None and job.done > job.prefill_tokens:
                    self._drop_blocks(job, self.cap)
        if finished:
            self.running = [job for job in self.running if job.tokens < job.final_tokens]

    def decode(self, steps: int) -> None:
        """Completes the step under way and schedules `steps` more, in which all decode and none finishes early."""
        for job in self.running:
            job.tokens += steps
            job.done = job.tokens
            if job.done > job.room:
                self._grow(job, job.done)

    def blocks_to_decode(self, steps: int) -> int:
        blocks = 0
        for job in self.running:
            blocks += self.blocks_for(job.done + steps - job.room)
        return blocks

    def blocks_for(self, tokens: int) -> int:
        return (tokens + self._size - 1) // self._size

    def _can_ever_fit(self, job: Job) -> bool:
        tokens = job.final_tokens - 1  # the last token never gets KV
        return self.blocks_for(self.cap.peak_tokens(job.tokens, tokens) if self.cap else tokens) <= self.pool.capacity

    def _serve_running(self, batch: Batch, chunk: int) -> bool:
        """Whether it went without a preemption."""
        running = self.running
        calm = True
        index = 0
        while index < len(running) and batch.tokens < self.limits.batched_tokens:
            job = running[index]
            tokens = min(min(job.tokens - job.done, self.limits.batched_tokens - batch.tokens), chunk)
            if job.done + tokens > job.room and self.blocks_for(job.done + tokens - job.room) > self.pool.free:
                self._preempt(running.pop())
                calm = False
            else:
                self._grant(job, tokens, batch)
                index += 1
        return calm

    def _admit(self, batch: Batch, chunk: int) -> bool:
        """Whether more steps of decoding would admit nobody either."""
        pool, limits = self.pool, self.limits
        while self.waiting and len(self.running) < limits.sequences:
            if batch.tokens == limits.batched_tokens:
                return False
            job = self.waiting[0]
            hold = job.open_hold(self.blocks)
            hits = pool.match(hold.path, 0, (job.tokens - 1) // self._size)  # the last token is always computed
            skipped = hits if pool.states is None else pool.states.deepest(hold.path, hits)
            hit_tokens = skipped * self._size
            tokens = min(min(job.tokens - hit_tokens, limits.batched_tokens - batch.tokens), chunk)
            end = max(self.blocks_for(job.tokens if limits.reserve else hit_tokens + tokens), hits)
            needed = end - hits + pool.matched_idle
            if needed + (limits.watermark_blocks if self.running else 0) > pool.free:
                return limits.reserve  # without it, an eviction can shrink what the request must pin
            self.waiting.popleft()
            pool.pin(hold, hits)
            self._record_admission(job, hit_tokens)
            if pool.states is not None:
                pool.states.touch(hold.path, skipped)
            job.done, job.room, job.matched_blocks, job.prefill_tokens = hit_tokens, hits * self._size, hits, job.tokens
            self.running.append(job)
            self._grant(job, tokens, batch)
        return True

    def _record_admission(self, job: Job, hit_tokens: int) -> None:
        log = self.log
        if job.admitted:
            log.resumed_hit_tokens[job.request] += hit_tokens
            log.recomputed_tokens[job.request] += max(job.done - hit_tokens, 0)
        else:
            job.admitted = True
            log.admit_ns[job.request] = self.pool.now_ns
            log.hit_tokens[job.request] = hit_tokens

    def _grant(self, job: Job, tokens: int, batch: Batch) -> None:
        before = job.done
        job.done += tokens
        batch.add(before - job.dropped_tokens, tokens, job.done == job.tokens)
        if job.done > job.room:
            self._grow(job, job.done)
        if before < job.prompt_tokens:
            # Named before they are computed, so a request admitted later in this step can hit them.
            hold = self._hold(job)
            self.pool.name(hold, min(job.done, job.prompt_tokens) // self._size)
            if self.pool.states is not None:
                self.pool.states.checkpoint(hold.path, job.matched_blocks, job.prompt_tokens, before, job.done)
            if job.done == job.tokens == job.prompt_tokens:
                self.starting.append(job)

    def _grow(self, job: Job, tokens: int) -> None:
        hold = self._hold(job)
        self.pool.grow(hold, self.blocks_for(tokens))
        job.room = hold.end * self._size

    def _preempt(self, job: Job) -> None:
        self._release(job)
        self.log.preemptions[job.request] += 1
        if self._can_ever_fit(job):  # one that has dropped blocks must compute them all again
            self.waiting.appendleft(job)
        else:
            self.log.ended += 1

    def _drop_blocks(self, job: Job, cap: Cap) -> None:
        blocks = cap.dropped(job.done - job.dropped_tokens)
        if blocks:
            hold = self._hold(job)
            if job.start_area is None:
                self.pool.name(hold, min(cap.start_blocks, job.done // self._size))
                job.start_area = self.pool.split_off(hold, cap.start_blocks)
            self.pool.unpin(self.pool.split_off(hold, hold.lo + blocks), False)
            job.dropped_tokens += blocks * self._size

    def _release(self, job: Job) -> None:
        hold = self._hold(job)
        if job.start_area is not None:
            # KV that was computed after a drop is not that of the prefix, so it gets no name.
            self.pool.unpin(hold, True)
            job.hold, job.start_area, job.dropped_tokens = job.start_area, None, 0
            hold = self._hold(job)
        # The answer's blocks are named only now, which keeps a decode step to integer arithmetic.
        self.pool.name(hold, min(job.done // self._size, hold.end))
        hold.output_tokens = job.tokens - job.prompt_tokens
        self.pool.release(hold)

    def _hold(self, job: Job) -> Hold:
        return job.open_hold(self.blocks)
