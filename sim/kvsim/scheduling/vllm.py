"""vLLM's scheduler: who gets tokens and blocks in a step. It has no clock. Compiled."""

from collections import deque

from kvsim.cache.offload import Found, Offload
from kvsim.cache.pool import BlockPool, BlockTable
from kvsim.costs.step import Batch, recompute_ns
from kvsim.scheduling.job import Job, Log
from kvsim.scheduling.limits import SchedulerLimits
from kvsim_policies.token_eviction.cap import TokenCap
from kvsim_traces.blocks import BlockedTrace, Request


class Scheduler:
    def __init__(
        self, blocks: BlockedTrace, pool: BlockPool, offload: Offload | None, rules: SchedulerLimits, log: Log
    ) -> None:
        self.blocks = blocks
        self.pool = pool
        self.offload = offload
        self.rules = rules
        self.log = log
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []  # in order of latest admission; some may be waiting for a load
        self.settled = False  # steps only decode until a request arrives or ends, or a copy lands
        self.starting: list[Job] = []  # those whose first token comes out of the step under way
        self._to_store: list[Job] = []  # those whose prefill in the step under way is to be written through
        self._size = blocks.block_size

    def submit(self, request: Request) -> None:
        job = Job(request)
        if self._can_ever_fit(job):
            self.waiting.append(job)
        else:
            self.log.end(job.request)

    def schedule(self, batch: Batch) -> None:
        """Fills a batch: running requests first, then the queue in order."""
        rules = self.rules
        chunk = rules.batched_tokens
        if rules.long_prefill_tokens and len(self.running) + len(self.waiting) > 1:
            chunk = rules.long_prefill_tokens
        self.settled = self._serve_running(batch, chunk) and self._admit(batch, chunk) and not self._to_store
        if self.offload is not None:
            self.offload.spill()

    def complete(self) -> None:
        """Ends a step: each request that has caught up emits a token, and may finish."""
        if self._to_store:
            for job in self._to_store:
                self._write_through(job, min(job.done, job.prompt_tokens))
            self._to_store.clear()
        finished = False
        for job in self.running:
            if job.done == job.tokens:
                job.tokens += 1
                if job.tokens == job.final_tokens:
                    finished = True
                    if self.blocks.answers_recur:
                        self._write_through(job, job.done)
                    self._release(job)
                    self.log.finish_ns[job.request] = self.pool.now_ns
                    self.log.end(job.request)
                elif self.rules.cap is not None and job.done > job.prefill_tokens:
                    self._drop_blocks(job, self.rules.cap)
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
        return (
            self.blocks_for(self.rules.cap.peak_tokens(job.tokens, tokens) if self.rules.cap else tokens)
            <= self.pool.capacity
        )

    def _serve_running(self, batch: Batch, chunk: int) -> bool:
        """Whether all got the blocks that they needed without a preemption."""
        running = self.running
        calm = True
        index = 0
        while index < len(running) and batch.tokens < self.rules.batched_tokens:
            job = running[index]
            tokens = min(min(job.tokens - job.done, self.rules.batched_tokens - batch.tokens), chunk)
            if job.loading:
                index += 1
            elif job.done + tokens <= job.room or self.blocks_for(job.done + tokens - job.room) <= self.pool.free:
                self._grant(job, tokens, batch)
                index += 1
            else:
                calm = False
                if running[-1].loading or (self.offload is not None and self.offload.draining):
                    index += 1  # a copy pins the blocks that it would get, so it sits this step out
                else:
                    self._preempt(running.pop())
        return calm

    def _admit(self, batch: Batch, chunk: int) -> bool:
        """Whether more steps of decoding would admit nobody either."""
        pool, rules = self.pool, self.rules
        while self.waiting and len(self.running) < rules.sequences:
            if batch.tokens == rules.batched_tokens:
                return False
            job = self.waiting[0]
            if job.swapped is not None and job.swapped.copies:
                return True  # it is still on its way out
            hold = job.open_hold(self.blocks)
            hits = pool.match(hold.path, 0, (job.tokens - 1) // self._size)  # the last token is always computed
            skipped = hits if pool.states is None else pool.states.deepest(hold.path, hits)
            found = None if self.offload is None else self._find_below(self.offload, job, hits)
            hit_tokens = skipped * self._size if found is None else self._restored_tokens(job, found)
            tokens = min(min(job.tokens - hit_tokens, rules.batched_tokens - batch.tokens), chunk)
            end = max(self.blocks_for(job.tokens if rules.reserve else hit_tokens + tokens), hits)
            needed = end - hits + pool.matched_idle
            if needed + (rules.watermark_blocks if self.running else 0) > pool.free:
                return rules.reserve  # without it, an eviction can shrink what the request must pin
            self.waiting.popleft()
            pool.pin(hold, hits)
            self._record_admission(job, hit_tokens, found)
            if pool.states is not None:
                pool.states.touch(hold.path, skipped)
            job.done, job.room, job.matched_blocks, job.prefill_tokens = hit_tokens, hits * self._size, hits, job.tokens
            self.running.append(job)
            if self.offload is not None and found is not None:
                self._load(self.offload, job, found, end)
            if not job.loading:
                self._grant(job, tokens, batch)
        return True

    def _find_below(self, offload: Offload, job: Job, hits: int) -> Found:
        """The blocks to load: a swapped request's own, or else what the lower tiers have of its prefix."""
        if job.swapped is not None:
            end = max(job.swapped.hold.end, hits)
            found = Found(hits, end, end)
        else:
            found = offload.find(self._hold(job).path, hits, (job.tokens - 1) // self._size)
        rival, blocks = self.rules.recompute_cost, found.disk - hits
        if rival is not None and blocks:
            computing_ns = recompute_ns(rival, hits * self._size, blocks * self._size, self.rules.batched_tokens)
            if computing_ns < offload.load_ns(found.disk - found.cpu, blocks):
                return Found(hits, hits, hits)
        return found

    def _restored_tokens(self, job: Job, found: Found) -> int:
        """A swap keeps the partial last block too."""
        return job.done if job.swapped is not None and found.disk > found.gpu else found.disk * self._size

    def _load(self, offload: Offload, job: Job, found: Found, end: int) -> None:
        space, job.swapped = job.swapped, None
        job.stay = offload.admit(self._hold(job), found if space is None else Found(found.gpu, found.gpu, found.gpu))
        if found.disk > found.gpu:
            self._grow(job, end * self._size)  # all that admission counted on, as others are admitted meanwhile
        if space is not None:
            offload.swap_in(job.stay, space, found.disk - found.gpu, min(job.done, job.prompt_tokens) // self._size)
        elif found.disk > found.gpu:
            offload.load(job.stay, found)

    def _write_through(self, job: Job, tokens: int) -> None:
        if self.offload is not None and job.stay is not None:
            self.offload.write_through(job.stay, tokens // self._size)

    def _record_admission(self, job: Job, hit_tokens: int, found: Found | None) -> None:
        log = self.log
        if job.admitted:
            log.resumed_hit_tokens[job.request] += hit_tokens
            log.recomputed_tokens[job.request] += max(job.done - hit_tokens, 0)
            return
        job.admitted = True
        log.admit_ns[job.request] = self.pool.now_ns
        log.hit_tokens[job.request] = hit_tokens
        if found is not None:
            log.cpu_hit_tokens[job.request] = (found.cpu - found.gpu) * self._size
            log.disk_hit_tokens[job.request] = (found.disk - found.cpu) * self._size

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
            if self.offload is not None and not self.offload.write_back:
                self._to_store.append(job)

    def _grow(self, job: Job, tokens: int) -> None:
        hold = self._hold(job)
        self.pool.grow(hold, self.blocks_for(tokens))
        job.room = hold.end * self._size

    def _preempt(self, job: Job) -> None:
        if self.rules.swaps and self.offload is not None and job.stay is not None:
            job.swapped = self.offload.swap_out(job.stay, self.blocks_for(job.done))
            self.log.swaps[job.request] += int(job.swapped is not None)
        self._release(job)
        self.log.preemptions[job.request] += 1
        if self._can_ever_fit(job):  # one that has dropped blocks must compute them all again
            self.waiting.appendleft(job)
        else:
            self.log.end(job.request)

    def _drop_blocks(self, job: Job, cap: TokenCap) -> None:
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
        if self.offload is None or job.stay is None:
            self.pool.release(hold)
        else:
            self.offload.leave(job.stay)  # a copy may keep the hold for a while
            job.hold, job.stay = BlockTable(job.request, hold.path, job.prompt_tokens), None

    def _hold(self, job: Job) -> BlockTable:
        return job.open_hold(self.blocks)
