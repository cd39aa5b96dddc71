"""One engine's steps in time, with the decode jump. Compiled."""

from typing import Final

from kvsim.cache.clock import Clock
from kvsim.cache.records import NEVER
from kvsim.cache.tiers.copies import Copy, first_to_land
from kvsim.costs.step import HostCost
from kvsim.fleet.pipeline import Pipeline
from kvsim.scheduling.interface import Scheduler
from kvsim.scheduling.step import Step
from kvsim_traces.blocks import Request

_STEPS_PER_CALL: Final = 2000  # compiled code hears no Ctrl-C until it returns
_LONGEST_JUMP: Final = 4096


class Replica:
    """Has a scheduler plan steps, runs them through a pipeline, and hands each back when it ends.

    While all requests only decode, the coming steps are known, so the replica sleeps through them as one *jump*. They
    take effect only as time passes them. So whatever touches the replica first calls `catch_up` to look, or `interrupt`
    to change something, and finds just what single steps would have left.
    """

    def __init__(self, scheduler: Scheduler, host: HostCost, clock: Clock, jumps: bool) -> None:
        self.scheduler = scheduler
        self.wake_ns = NEVER  # when it next has a step to complete, or stops being idle; NEVER between steps
        self.steps = 0  # those so far that took time
        self.peak_blocks = 0
        self.peak_running = 0
        self._clock = clock
        self._jumps = jumps
        self._pipeline = Pipeline(host, scheduler.depth)
        self._in_flight = self._pipeline.in_flight
        self._jump_steps = 0

    def submit(self, request: Request, now_ns: int) -> None:
        if self.scheduler.newcomer_may_run():
            self.interrupt(now_ns)
        self._stop_idling(now_ns)
        self.scheduler.submit(request)

    def rouse(self, now_ns: int) -> None:
        """Call this before changing what its scheduler could do, other than by `submit`."""
        self.interrupt(now_ns)
        self._stop_idling(now_ns)

    def begin(self, now_ns: int) -> None:
        """Starts as many steps as the scheduler may have in flight, if there is work."""
        scheduler, in_flight = self.scheduler, self._in_flight
        self._clock.now_ns = now_ns
        while True:
            while len(in_flight) < scheduler.depth and scheduler.has_work():
                self._launch(scheduler.schedule(), now_ns)
            if not in_flight:
                self.wake_ns = scheduler.idle_until_ns()
                return
            if self._pipeline.completion_ns(0) > now_ns:
                break
            scheduler.complete(in_flight.pop(0))  # it was empty
        if self._jumps:
            self._plan_jump()
        self.wake_ns = self._pipeline.completion_ns(self._jump_steps)

    def finish(self) -> None:
        """At `wake_ns`: carries out what is left of the jump, and completes the oldest step."""
        self._carry_out(self._jump_steps)
        self._clock.now_ns, self.wake_ns = self.wake_ns, NEVER
        if self._in_flight:
            self.scheduler.complete(self._in_flight.pop(0))

    def land(self, copy: Copy) -> bool:
        """At the `end_ns` of one of its copies. Returns whether that changes what can be scheduled."""
        if is_awaited := self.scheduler.waits_for(copy):
            self.interrupt(copy.end_ns)
        self._clock.now_ns = copy.end_ns
        self.scheduler.land(copy)
        return is_awaited

    def run_alone(self, until_ns: int) -> None:
        """Works through the steps and the outbox's copies that end before a time up to which nothing outside matters.

        Within one instant a step ends, copies land, and then steps begin, as they do in the SimPy world.
        """
        for _ in range(_STEPS_PER_CALL):
            step_end_ns = until_ns if self.wake_ns == NEVER else min(self.wake_ns, until_ns)
            if (copy := self._take_copy_before(step_end_ns)) is not None:
                if self.land(copy) and self.wake_ns == NEVER:
                    self._land_and_begin(copy.end_ns)
            elif step_end_ns < until_ns:
                self.finish()
                self._land_and_begin(step_end_ns)
            else:
                return

    def catch_up(self, now_ns: int) -> None:
        """Carries out the steps of the jump that are planned before now, and sets the clock."""
        lo, hi = 0, self._jump_steps
        while lo < hi:
            middle = (lo + hi) >> 1
            if self._pipeline.completion_ns(middle) < now_ns:
                lo = middle + 1
            else:
                hi = middle
        self._carry_out(lo)
        self._clock.now_ns = now_ns

    def interrupt(self, now_ns: int) -> None:
        """Drops the rest of the jump, which may bring `wake_ns` forward."""
        if self._jump_steps:
            self.catch_up(now_ns)
            self._jump_steps = 0
            self.wake_ns = self._pipeline.completion_ns(0)

    def sample(self, now_ns: int) -> tuple[int, int, int, int]:
        """The blocks in use, the idle cached blocks, and the requests running and waiting."""
        self.catch_up(now_ns + 1)
        self._clock.now_ns = now_ns
        scheduler, cache = self.scheduler, self.scheduler.prefix_cache
        return cache.used_blocks(), cache.idle_blocks(), len(scheduler.running), scheduler.waiting_count()

    def _stop_idling(self, now_ns: int) -> None:
        if not self._in_flight:
            self.wake_ns = NEVER
        self._clock.now_ns = now_ns

    def _take_copy_before(self, time_ns: int) -> Copy | None:
        copy = first_to_land(self.scheduler.outbox)
        if copy is None or copy.end_ns >= time_ns:
            return None
        self.scheduler.outbox.remove(copy)
        return copy

    def _land_and_begin(self, now_ns: int) -> None:
        while (copy := self._take_copy_before(now_ns + 1)) is not None:
            self.land(copy)
        self.begin(now_ns)

    def _launch(self, step: Step, now_ns: int) -> None:
        self._pipeline.launch(step, now_ns)
        if step.batch.tokens or step.takes_time:
            self._count(1)
        self.scheduler.launch(step)

    def _plan_jump(self) -> None:
        if steps := self.scheduler.quiet_steps(_LONGEST_JUMP):
            batch = self.scheduler.decode_batch()
            self._jump_steps = min(min(steps, batch.even_steps), self._pipeline.plan_jump(batch))

    def _carry_out(self, steps: int) -> None:
        self._jump_steps -= steps
        while steps:
            stride: int = self.scheduler.decode_stride(steps)
            self._clock.now_ns = self._pipeline.completion_ns(0)
            self.scheduler.decode(stride)
            self._pipeline.jump(stride)
            self._count(stride)
            steps -= stride

    def _count(self, steps: int) -> None:
        self.steps += steps
        self.peak_blocks = max(self.peak_blocks, self.scheduler.prefix_cache.used_blocks())
        self.peak_running = max(self.peak_running, len(self.scheduler.running))
