"""A fleet in which some replicas prefill and others decode."""

from collections.abc import Callable
from typing import NamedTuple, cast

from kvsim.cache.clock import Clock
from kvsim.cache.records import NEVER
from kvsim.fleet.alarms import Alarm, Phase
from kvsim.fleet.clients import Clients
from kvsim.fleet.cluster import Cluster
from kvsim.fleet.front_end import FrontEnd
from kvsim.fleet.network import Network
from kvsim.fleet.replica import Replica
from kvsim.scheduling.handoff import DecodeScheduler, PrefillOutlet
from kvsim.scheduling.job import Job
from kvsim.scheduling.log import RequestLog
from kvsim.scheduling.vllm import VllmScheduler
from kvsim_traces.blocks import Request

NO_REPLICA = -1


class ReplicaGroup(NamedTuple):
    replicas: list[Replica]
    front_end: FrontEnd


class HandoffRules(NamedTuple):
    network: Network
    block_bytes: int
    """Of the decode group's blocks."""
    local_prefill_tokens: int
    """A request with fewer uncached tokens than this is prefilled by its decode replica."""


class DisaggregatedCluster(Cluster):
    """Takes a request through both groups. Replicas are numbered through the fleet, the prefill group first.

    arrival -> prefill, first token -> waits for decode blocks -> copy -> decode
               |<------------- holds its prefill blocks ------------->|
    """

    def __init__(
        self,
        prefill: ReplicaGroup,
        decode: ReplicaGroup,
        rules: HandoffRules,
        requests: list[Request],
        clients: Clients,
        log: RequestLog,
        clock: Clock,
    ) -> None:
        super().__init__([*prefill.replicas, *decode.replicas], prefill.front_end, requests, clients, log, clock)
        self.sampled = decode.replicas
        self._foreseeable = False
        log.reports_ends = True
        self._decode_front_end = decode.front_end
        self._first_decoder = len(prefill.replicas)
        self._rules = rules
        self._outlets = [PrefillOutlet(self._on_prefilled) for _ in prefill.replicas]
        for replica, outlet in zip(prefill.replicas, self._outlets, strict=True):
            cast(VllmScheduler, replica.scheduler).outlet = outlet
        for replica in decode.replicas:
            cast(DecodeScheduler, replica.scheduler).on_reserved = self._on_reserved
        self._held: dict[int, Job] = {}  # by request, the job that keeps its blocks on a prefill replica
        self._source = log.records.column("replica")
        self._target = log.records.column("decode_replica", NO_REPLICA)
        self._sent_bytes = log.records.column("sent_bytes")
        self._prefilled_ns = log.records.column("prefilled_ns", NEVER)
        self._reserved_ns = log.records.column("reserved_ns", NEVER)
        self._landed_ns = log.records.column("landed_ns", NEVER)

    def release_next_turns(self) -> None:
        for index in self.log.just_ended:
            if (source := self._source[index]) < self._first_decoder and index in self._outlets[source].bound_elsewhere:
                self._outlets[source].bound_elsewhere.remove(index)  # it was too long for its prefill replica
                self._decoder(self._target[index]).promised -= 1
                self._target[index] = NO_REPLICA
        super().release_next_turns()

    def _deliver(self, request: Request, now_ns: int) -> None:
        index, target = request.index, self._first_decoder + self._decode_front_end.dispatch(request, now_ns)
        if self._stays_local(request, target, now_ns):
            self._source[index] = self._target[index] = target
            self._servers[target].submit(request, now_ns)
            return
        source = self._source[index] = self._front_end.dispatch(request, now_ns)
        if request.output_tokens > 1:
            self._target[index] = target
            self._decoder(target).promised += 1
            self._outlets[source].bound_elsewhere.add(index)
            request = Request(index, request.arrival_ns, request.prompt_tokens, 1, False, request.tip)
        self._servers[source].submit(request, now_ns)

    def _stays_local(self, request: Request, target: int, now_ns: int) -> bool:
        """One that its decode replica could never hold goes there too, to be refused before any work is done."""
        decoder = self._decoder(target)
        if request.output_tokens > 1 and not decoder.can_serve(request):
            return True
        if not self._rules.local_prefill_tokens:
            return False
        self._servers[target].replica.catch_up(now_ns)
        cached_tokens = decoder.cache.cached_tokens(request, request.tip.path())
        return request.prompt_tokens - cached_tokens < self._rules.local_prefill_tokens

    def _on_prefilled(self, job: Job) -> None:
        self._held[job.request.index] = job
        self._prefilled_ns[job.request.index] = self.clock.now_ns
        self._at(self.clock.now_ns, self._hand_over, job)

    def _hand_over(self, prefilled: Job, now_ns: int) -> None:
        index = prefilled.request.index
        server, decoder = self._servers[self._target[index]], self._decoder(self._target[index])
        server.replica.rouse(now_ns)
        decoder.promised -= 1
        decoder.take_over(self._requests[index], prefilled)
        server.refresh()

    def _on_reserved(self, job: Job, blocks: int) -> None:
        index, now_ns = job.request.index, self.clock.now_ns
        size_bytes = self._sent_bytes[index] = blocks * self._rules.block_bytes
        self._reserved_ns[index] = now_ns
        self._at(
            self._rules.network.send(self._source[index], self._target[index], size_bytes, now_ns), self._land, job
        )

    def _land(self, job: Job, now_ns: int) -> None:
        index = job.request.index
        self._landed_ns[index] = now_ns
        source, target = self._servers[self._source[index]], self._servers[self._target[index]]
        source.replica.rouse(now_ns)
        self._outlets[self._source[index]].holding -= 1
        cast(VllmScheduler, source.replica.scheduler).let_go(self._held.pop(index))
        source.refresh()
        target.replica.rouse(now_ns)
        self._decoder(self._target[index]).unpark(job)
        target.refresh()

    def _at(self, time_ns: int, action: Callable[[Job, int], None], job: Job) -> None:
        """Of the actions of one instant, those of earlier requests come first."""
        Alarm(self.env, time_ns, Phase.HANDOFF + job.request.index, lambda _: action(job, time_ns))

    def _decoder(self, replica: int) -> DecodeScheduler:
        return cast(DecodeScheduler, self._servers[replica].replica.scheduler)
