"""The SimPy world: arrivals, the router, the replicas, their copies, and a sampler."""

import functools
import heapq
from collections.abc import Callable, Generator

import simpy

from kvsim.cache.clock import Clock
from kvsim.cache.records import NEVER
from kvsim.cache.tiers.copies import Copy
from kvsim.fleet.alarms import Alarm, Phase
from kvsim.fleet.clients import Clients, Sendings
from kvsim.fleet.front_end import Errand, FrontEnd
from kvsim.fleet.replica import Replica
from kvsim.scheduling.log import RequestLog
from kvsim_traces.blocks import Request

Process = Generator[simpy.Event, None, None]
SAMPLED = "time_ns", "used_blocks", "cached_blocks", "running", "waiting"
_SAMPLES = 256
_END_OF_TIME_NS = 1 << 61
_ERRAND_PHASE = Phase.ARRIVAL - 1  # after the landings of an instant


class Cluster:
    """Delivers each request to its replica when it arrives, and samples the replicas until all is done."""

    def __init__(
        self,
        replicas: list[Replica],
        front_end: FrontEnd,
        requests: list[Request],
        clients: Clients,
        log: RequestLog,
        clock: Clock,
    ) -> None:
        self.env = simpy.Environment()
        self.log = log
        self.samples: list[tuple[int, ...]] = []
        """The SAMPLED figures at even intervals, summed over the `sampled` replicas."""
        self.sampled = replicas
        self.quiet_until_ns = 0
        """Nothing will touch a replica before this time, so it need not wake SimPy for each step."""
        self.clock = clock
        self.copies_under_way = 0
        self._servers = [_Server(self, replica, index) for index, replica in enumerate(replicas)]
        self._front_end = front_end
        self._requests = requests
        self._clients = clients
        self._sent = 0
        self._next_arrival_ns = self._next_sample_ns = 0
        log.reports_ends = clients.is_closed or front_end.has_errands
        # Shared tiers and closed loops let one replica's step touch another, so nothing is known to be quiet.
        self._foreseeable = not log.reports_ends and all(replica.scheduler.is_independent for replica in replicas)

    def run(self, progress: Callable[[int], None]) -> None:
        self.start()
        self.env.run(self.env.process(self._sample(progress)))

    def start(self) -> None:
        self._send(self._clients.opening())
        self.env.process(self._arrivals())

    def run_until(self, time_ns: int) -> None:
        """In place of `run`, after `start`: goes on to just before the arrivals of an instant, and takes no samples."""
        self._next_sample_ns = time_ns
        self._look_ahead()
        self.env.run(Alarm(self.env, time_ns, _ERRAND_PHASE))

    def release_next_turns(self) -> None:
        """Call this when the log has `just_ended` requests."""
        for request in self.log.just_ended:
            self._send(self._clients.after(request, max(int(self.env.now), self.log.finish_ns[request])))
            if errand := self._front_end.after(self._requests[request], int(self.env.now)):
                self._servers[errand.replica].plan(errand)
        self.log.just_ended.clear()

    def _send(self, sendings: Sendings) -> None:
        for turn, at_ns in sendings:
            Alarm(self.env, at_ns, Phase.NEXT_TURN + turn, functools.partial(self._submit, self._requests[turn], at_ns))

    def _submit(self, request: Request, now_ns: int, _: object = None) -> None:
        if self._clients.is_over:
            return
        self._sent += 1
        self._deliver(request, now_ns)
        if self.log.just_ended:
            self.release_next_turns()

    def _deliver(self, request: Request, now_ns: int) -> None:
        self._servers[self._front_end.dispatch(request, now_ns)].submit(request, now_ns)

    def _arrivals(self) -> Process:
        now_ns = NEVER
        for request in map(self._requests.__getitem__, self._clients.at_fixed_times()):
            if request.arrival_ns != now_ns:
                now_ns = self._next_arrival_ns = request.arrival_ns
                self._look_ahead()
                yield Alarm(self.env, now_ns, Phase.ARRIVAL)
            self._submit(request, now_ns)
        self._next_arrival_ns = _END_OF_TIME_NS
        self._look_ahead()

    def _look_ahead(self) -> None:
        if self._foreseeable:
            self.quiet_until_ns = min(self._next_arrival_ns, self._next_sample_ns)

    def _sample(self, progress: Callable[[int], None]) -> Process:
        interval_ns = max(self._requests[-1].arrival_ns // _SAMPLES, 1_000_000)
        while True:
            yield Alarm(self.env, self._next_sample_ns, Phase.SAMPLE)
            states = [replica.sample(self._next_sample_ns) for replica in self.sampled]
            self.samples.append((self._next_sample_ns, *map(sum, zip(*states, strict=True))))
            progress(self.log.ended)
            expected = self._sent if self._clients.is_over else len(self._requests)
            if self.env.peek() == simpy.core.Infinity and self.log.ended < expected:
                raise RuntimeError("the simulation stalled with requests left")
            is_busy = self.copies_under_way or any(server.replica.wake_ns != NEVER for server in self._servers)
            if self.log.ended == expected and not is_busy:
                return
            if len(self.samples) > 2 * _SAMPLES:  # the queue outlasts the trace: halve the resolution
                self.samples = self.samples[::2]
                interval_ns *= 2
            self._next_sample_ns += interval_ns
            self._look_ahead()


class _Server:
    """Wakes one replica when its steps end and begin, and when its copies land."""

    def __init__(self, cluster: Cluster, replica: Replica, index: int) -> None:
        self.replica = replica
        self._cluster = cluster
        self._env = cluster.env
        self._log = cluster.log
        self._outbox = replica.scheduler.outbox
        self._landings_ns = [_END_OF_TIME_NS]  # a heap of the ends of the copies that it has alarms for
        self._index = index
        self._alarm: Alarm | None = None  # any other that fires has been superseded
        self._alarm_for_ns = NEVER

    def submit(self, request: Request, now_ns: int) -> None:
        self.replica.submit(request, now_ns)
        self.refresh()

    def refresh(self) -> None:
        """Call this after touching the replica."""
        wake_ns = self.replica.wake_ns
        if self._alarm is not None and wake_ns == self._alarm_for_ns:
            return
        self._alarm_for_ns = wake_ns
        if wake_ns == NEVER:
            self._alarm = Alarm(self._env, int(self._env.now), Phase.STEP_BEGIN + self._index, self._begin)
        else:
            self._alarm = Alarm(self._env, wake_ns, Phase.STEP_END + self._index, self._end)

    def plan(self, errand: Errand, copies: int = 0) -> None:
        """Once an errand has begun it counts as a copy under way, since it holds blocks."""
        self._cluster.copies_under_way += copies
        Alarm(self._env, errand.start_ns, _ERRAND_PHASE, functools.partial(self._go_on, errand, copies))

    def _go_on(self, errand: Errand, copies: int, _: Alarm) -> None:
        self.replica.interrupt(errand.start_ns)
        self._cluster.copies_under_way -= copies
        self._cluster.clock.now_ns = errand.start_ns
        if (next_ns := next(errand.work, None)) is not None:
            self.plan(errand._replace(start_ns=next_ns), copies=1)
        self._pass_on()
        self.refresh()

    def _begin(self, _: Alarm) -> None:
        self._alarm = None
        replica = self.replica
        replica.begin(int(self._env.now))
        replica.run_alone(min(self._cluster.quiet_until_ns, self._landings_ns[0]))
        if self._outbox or self._log.just_ended:
            self._pass_on()
        if replica.wake_ns != NEVER:
            self.refresh()

    def _end(self, alarm: Alarm) -> None:
        if alarm is self._alarm:
            self.replica.finish()
            if self._log.just_ended:
                self._cluster.release_next_turns()
            if self._env.peek() > self._env.now:  # nothing else happens in this instant
                self._begin(alarm)
            else:
                self._pass_on()
                self.refresh()

    def _pass_on(self) -> None:
        """Starts what the replica's latest action has caused."""
        if self._log.just_ended:
            self._cluster.release_next_turns()
        for copy in self._outbox:
            heapq.heappush(self._landings_ns, copy.end_ns)
            Alarm(self._env, copy.end_ns, Phase.LANDING + copy.start_ns(), functools.partial(self._land, copy))
        self._cluster.copies_under_way += len(self._outbox)
        self._outbox.clear()

    def _land(self, copy: Copy, _: Alarm) -> None:
        heapq.heappop(self._landings_ns)
        self._cluster.copies_under_way -= 1
        is_awaited = self.replica.land(copy)
        if self._outbox:
            self._pass_on()
        if is_awaited:
            self.refresh()
