"""One engine's steps in time, with the decode jump. Compiled.

While all requests only decode, the coming steps are known: the replica plans them as one stretch and sleeps to its
end. Planned steps take effect only as time passes them, so whatever touches the replica first calls `catch_up` to look
or `interrupt` to change something, and finds just what single steps would have left.
"""

from typing import Final

from kvsim.costs.step import PS_PER_NS, Batch, StepCost, times
from kvsim.scheduling.job import NEVER
from kvsim.scheduling.vllm import Scheduler
from kvsim_traces.blocks import Request

_STEPS_PER_CALL: Final = 2000  # compiled code hears no Ctrl-C until it returns
_LONGEST_JUMP: Final = 4096


class Replica:
    def __init__(self, scheduler: Scheduler, cost: StepCost, jump: bool) -> None:
        self.scheduler = scheduler
        self.pool = scheduler.pool
        self.wake_ns = NEVER  # when the step under way and those planned end; NEVER between steps
        self.peak_blocks = 0
        self.peak_running = 0
        self._cost = cost
        self._jump = jump
        self._step_end_ns = 0
        self._carry_ps = 0  # the fraction of a nanosecond that past steps owe
        self._planned = 0
        self._next_step_ps = 0
        self._growth_ps = 0

    def submit(self, request: Request, now_ns: int) -> None:
        if not self.scheduler.waiting:  # behind a blocked queue it changes nothing
            self.interrupt(now_ns)
        self.scheduler.log.arrival_ns[request.index] = now_ns
        self.scheduler.submit(request)

    def begin(self, now_ns: int) -> None:
        """Starts a step, if there is work."""
        scheduler = self.scheduler
        self.pool.now_ns = now_ns
        batch = Batch(self._cost)
        scheduler.schedule(batch)
        if batch.tokens == 0:
            return
        offload = scheduler.offload
        self._step_end_ns = now_ns if offload is None else max(now_ns, offload.room_at_ns)
        self._account(1, batch.duration_ps())
        while scheduler.starting:
            scheduler.log.first_token_ns[scheduler.starting.pop().request] = self._step_end_ns
        if self._jump and scheduler.settled and batch.emitting == len(scheduler.running):
            self._plan()
        self.wake_ns = self._end_after_ns(self._planned)

    def finish(self) -> None:
        """Ends the step under way and those planned, at `wake_ns`."""
        self._commit(self._planned)
        self.pool.now_ns = self.wake_ns
        self.wake_ns = NEVER
        self.scheduler.complete()

    def run_alone(self, until_ns: int) -> None:
        """Works through the steps that end before a time up to which nothing outside can matter."""
        for _ in range(_STEPS_PER_CALL):
            now_ns = self.wake_ns
            if now_ns == NEVER or now_ns >= until_ns:
                return
            self.finish()
            self.begin(now_ns)

    def catch_up(self, now_ns: int) -> None:
        """Carries out the planned steps that start before now."""
        lo, hi = 0, self._planned
        while lo < hi:
            middle = (lo + hi) >> 1
            if self._end_after_ns(middle) < now_ns:
                lo = middle + 1
            else:
                hi = middle
        self._commit(lo)

    def interrupt(self, now_ns: int) -> None:
        """Drops the planned steps that have not started, which may bring `wake_ns` forward."""
        if self._planned:
            self.catch_up(now_ns)
            self._planned = 0
            self.wake_ns = self._step_end_ns

    def sample(self, now_ns: int) -> tuple[int, int, int, int]:
        """The blocks in use, the idle cached blocks, and the requests running and waiting."""
        self.catch_up(now_ns + 1)
        pool, scheduler = self.pool, self.scheduler
        pool.expire(now_ns)
        return pool.capacity - pool.free, pool.free - pool.empty, len(scheduler.running), len(scheduler.waiting)

    def _plan(self) -> None:
        scheduler = self.scheduler
        window = self._cost.window_tokens
        steps = _LONGEST_JUMP
        following = Batch(self._cost)
        for job in scheduler.running:
            steps = min(steps, job.final_tokens - job.tokens - 1)
            context = job.done - job.dropped_tokens
            if context < window:
                steps = min(steps, window - context)
            if scheduler.rules.cap is not None:
                steps = min(steps, scheduler.rules.cap.quiet_tokens(context))
            following.add(context, 1, True)
        room = self.pool.empty if self.pool.records_evictions else self.pool.free  # a write-back would delay a step
        if len(scheduler.running) * scheduler.blocks_for(steps) > room:
            while steps and scheduler.blocks_to_decode(steps) > room:
                steps >>= 1
        self._planned = steps
        self._next_step_ps = following.duration_ps()
        self._growth_ps = following.growth_ps()

    def _commit(self, steps: int) -> None:
        if steps == 0:
            return
        pool = self.pool
        at_once = pool.batches or self.scheduler.blocks_to_decode(steps) <= pool.empty
        stride = steps if at_once else 1
        for _ in range(steps // stride):
            pool.now_ns = self._step_end_ns
            self.scheduler.decode(stride)
            self._account(stride, self._planned_ps(stride))
            self._next_step_ps += times(stride, self._growth_ps)
        self._planned -= steps

    def _account(self, steps: int, duration_ps: int) -> None:
        pool = self.pool
        pool.step += steps
        total_ps = self._carry_ps + duration_ps
        self._step_end_ns += total_ps // PS_PER_NS
        self._carry_ps = total_ps % PS_PER_NS
        self.peak_blocks = max(self.peak_blocks, pool.capacity - pool.free)
        self.peak_running = max(self.peak_running, len(self.scheduler.running))

    def _planned_ps(self, steps: int) -> int:
        return times(steps, self._next_step_ps) + times(steps * (steps - 1) // 2, self._growth_ps)

    def _end_after_ns(self, steps: int) -> int:
        return self._step_end_ns + (self._carry_ps + self._planned_ps(steps)) // PS_PER_NS
