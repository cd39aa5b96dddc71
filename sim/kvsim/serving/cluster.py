"""The SimPy world: arrivals, the replica that serves them, and a sampler of its pool."""

from collections.abc import Callable, Generator

import simpy

from kvsim.serving.clock import Alarm, Phase
from kvsim.serving.job import NEVER, Log
from kvsim.serving.replica import Replica

Process = Generator[simpy.Event, None, None]
_SAMPLES = 256
_END_OF_TIME_NS = 1 << 61


class Cluster:
    def __init__(self, replica: Replica, arrival_ns: list[int], log: Log) -> None:
        self.env = simpy.Environment()
        self.log = log
        self.samples: list[tuple[int, int, int, int]] = []
        """The time, the blocks in use, and the requests running and waiting, at even intervals."""
        self._server = _Server(self, replica)
        self._arrival_ns = arrival_ns
        self._next_arrival_ns = 0
        self._next_sample_ns = 0

    @property
    def quiet_until_ns(self) -> int:
        """Nothing will touch a replica before this time, so it need not wake SimPy for each step."""
        return min(self._next_arrival_ns, self._next_sample_ns)

    def run(self, progress: Callable[[int], None]) -> None:
        self.env.process(self._arrivals())
        self.env.run(self.env.process(self._sample(progress)))

    def _arrivals(self) -> Process:
        now_ns = NEVER
        for request, at_ns in enumerate(self._arrival_ns):
            if at_ns != now_ns:
                now_ns = self._next_arrival_ns = at_ns
                yield Alarm(self.env, at_ns, Phase.ARRIVAL)
            self._server.replica.submit(request, at_ns)
            self._server.refresh()
        self._next_arrival_ns = _END_OF_TIME_NS

    def _sample(self, progress: Callable[[int], None]) -> Process:
        interval_ns = max(self._arrival_ns[-1] // _SAMPLES, 1_000_000)
        replica = self._server.replica
        while True:
            yield Alarm(self.env, self._next_sample_ns, Phase.SAMPLE)
            replica.catch_up(self._next_sample_ns + 1)
            used_blocks = replica.pool.capacity - replica.pool.free
            queues = len(replica.scheduler.running), len(replica.scheduler.waiting)
            self.samples.append((self._next_sample_ns, used_blocks, *queues))
            progress(self.log.ended)
            if self.log.ended == len(self._arrival_ns):
                return
            if self.env.peek() == simpy.core.Infinity:
                raise RuntimeError("the simulation stalled with requests left")
            if len(self.samples) > 2 * _SAMPLES:  # the queue outlasts the trace: halve the resolution
                self.samples = self.samples[::2]
                interval_ns *= 2
            self._next_sample_ns += interval_ns


class _Server:
    """Wakes one replica when its steps end and begin."""

    def __init__(self, cluster: Cluster, replica: Replica) -> None:
        self.replica = replica
        self._cluster = cluster
        self._env = cluster.env
        self._alarm: Alarm | None = None  # any other that fires has been superseded
        self._alarm_for_ns = NEVER

    def refresh(self) -> None:
        """Call this after touching the replica."""
        wake_ns = self.replica.wake_ns
        if self._alarm is not None and wake_ns == self._alarm_for_ns:
            return
        self._alarm_for_ns = wake_ns
        if wake_ns == NEVER:
            self._alarm = Alarm(self._env, int(self._env.now), Phase.STEP_BEGIN, self._begin)
        else:
            self._alarm = Alarm(self._env, wake_ns, Phase.STEP_END, self._end)

    def _begin(self, _: Alarm) -> None:
        self._alarm = None
        self.replica.begin(int(self._env.now))
        self.replica.run_alone(self._cluster.quiet_until_ns)
        if self.replica.wake_ns != NEVER:
            self.refresh()

    def _end(self, alarm: Alarm) -> None:
        if alarm is self._alarm:
            self.replica.finish()
            if self._env.peek() > self._env.now:
                self._begin(alarm)
            else:
                self.refresh()
