"""When a replica's steps run: the host plans and launches each while the GPU works on earlier ones. Compiled.

    host   | plan 1 | launch 1 | plan 2 | launch 2 |   waits for 1   | plan 3 | launch 3 |
    GPU             |                   step 1                       |        step 2         |

A step starts once it is planned and the GPU is free, and cannot end before its last kernel is launched. The host takes
up a step's output only between launches.
"""

from typing import Final

from mypy_extensions import i64

from kvsim.costs.step import PS_PER_NS, Batch, HostCost, times
from kvsim.scheduling.step import Step

_UNBOUNDED: Final = 1 << 40


class Pipeline:
    """Holds the steps in flight, and the times until which the host and the GPU are busy with them."""

    def __init__(self, host: HostCost, depth: i64) -> None:
        self.in_flight: list[Step] = []  # planned and not yet completed, oldest first
        self._host = host
        self._depth = depth
        self._host_free_ns = 0
        self._gpu_free_ns = 0
        self._carry_ps = 0  # the fraction of a nanosecond beyond that

        # In a decode jump.
        self._host_step_ns = 0  # the host's time for each step
        self._next_step_ps = 0  # from the end of the latest step to that of the next
        self._growth_ps = 0  # how much longer each such interval is than the one before

    def launch(self, step: Step, now_ns: int) -> None:
        """Gives a step its times."""
        self.in_flight.append(step)
        self._gpu_free_ns = max(self._gpu_free_ns, now_ns)
        step.start_ns = self._gpu_free_ns
        if step.batch.tokens or step.takes_time:
            planned_ns = max(self._host_free_ns, now_ns) + self._host.plan_ns(step.batch)
            self._host_free_ns = planned_ns + self._host.launch_ns(step.batch)
            if self._depth > 1:
                self._wait_for_host(planned_ns)
            step.start_ns = self._gpu_free_ns = max(self._gpu_free_ns, max(planned_ns, step.not_before_ns))
            self._work_for(step.batch.duration_ps())
            self._wait_for_host(self._host_free_ns)
        step.end_ns = self._gpu_free_ns

    def completion_ns(self, place: int) -> int:
        """When the host takes up a step's output, counting from 0 through those in flight and on into the jump."""
        return max(self._end_ns(place), self._host_free_ns + times(place, self._host_step_ns))

    def plan_jump(self, batch: Batch) -> int:
        """Returns for how many steps of these decodes the ends form an arithmetic series, and readies that series."""
        plan_ns, launch_ns = self._host.plan_ns(batch), self._host.launch_ns(batch)
        gpu_ps, growth_ps = batch.duration_ps(), batch.growth_ps()
        self._host_step_ns = plan_ns + launch_ns
        plan_ps, launch_ps = times(PS_PER_NS, plan_ns), times(PS_PER_NS, launch_ns)
        if self._depth > 1 and gpu_ps >= plan_ps + launch_ps:
            self._next_step_ps, self._growth_ps = gpu_ps, growth_ps
            return _UNBOUNDED if self._host_keeps_ahead() else 0
        if gpu_ps < launch_ps:  # the GPU runs each kernel as it is launched
            self._next_step_ps, self._growth_ps = plan_ps + launch_ps, 0
            steps = _steps_below(launch_ps, gpu_ps, growth_ps)
        elif self._depth == 1:  # the host and the GPU take turns
            self._next_step_ps, self._growth_ps = plan_ps + gpu_ps, growth_ps
            return _UNBOUNDED
        else:  # the host sets the pace, and each step ends a little longer after its plan
            self._next_step_ps, self._growth_ps = plan_ps + launch_ps + growth_ps, 0
            steps = _steps_below(plan_ps + launch_ps, gpu_ps, growth_ps)
        return steps if self._host_sets_pace(plan_ps + max(gpu_ps, launch_ps)) else 0

    def jump(self, steps: int) -> None:
        """Moves on by some steps of the jump. They are like those in flight, which then stand for the later ones."""
        host_free_ns = self.completion_ns(steps - 1) + self._host_step_ns
        for place, step in enumerate(self.in_flight):
            step.end_ns = self._end_ns(steps + place)
        self._host_free_ns = host_free_ns
        self._work_for(self._jump_ps(steps))
        self._next_step_ps += times(steps, self._growth_ps)

    def _host_keeps_ahead(self) -> bool:
        """Whether the host waits for the oldest step, and each later one lasts long enough to hide its work."""
        free_ns = self._host_free_ns
        for step in self.in_flight:
            if step.end_ns < free_ns:
                return False
            free_ns = step.end_ns + self._host_step_ns
        return True

    def _host_sets_pace(self, until_end_ps: int) -> bool:
        """Whether the GPU waits for the host, and the series holds for a next step that takes so long from its plan."""
        if self.in_flight[0].end_ns > self._host_free_ns:
            return False
        lead_ns = self._gpu_free_ns - self._host_free_ns
        return lead_ns * PS_PER_NS + self._carry_ps + self._next_step_ps == until_end_ps

    def _wait_for_host(self, time_ns: int) -> None:
        if time_ns > self._gpu_free_ns:
            self._gpu_free_ns, self._carry_ps = time_ns, 0

    def _work_for(self, duration_ps: int) -> None:
        total_ps = self._carry_ps + duration_ps
        self._gpu_free_ns += total_ps // PS_PER_NS
        self._carry_ps = total_ps % PS_PER_NS

    def _end_ns(self, place: int) -> int:
        into_jump = place + 1 - len(self.in_flight)
        if into_jump <= 0:
            return self.in_flight[place].end_ns
        return self._gpu_free_ns + (self._carry_ps + self._jump_ps(into_jump)) // PS_PER_NS

    def _jump_ps(self, steps: int) -> int:
        return times(steps, self._next_step_ps) + times(steps * (steps - 1) // 2, self._growth_ps)


def _steps_below(limit_ps: int, first_ps: int, growth_ps: int) -> int:
    return (limit_ps - first_ps - 1) // growth_ps + 1 if growth_ps else _UNBOUNDED
