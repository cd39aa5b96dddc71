"""Puts together the fleet of a serving simulation."""

from typing import NamedTuple

from kvsim.deployment.assembly import Assembly
from kvsim.fleet.cluster import Cluster
from kvsim.fleet.disaggregated import DisaggregatedCluster, HandoffRules, ReplicaGroup
from kvsim.fleet.dispatch import ReplicaView
from kvsim.fleet.replica import Replica
from kvsim.scheduling.interface import Scheduler
from kvsim.simulation.scenario import Groups, Scenario


class ServingFleet(NamedTuple):
    cluster: Cluster
    replicas: list[Replica]
    views: list[ReplicaView]
    tier_assembly: Assembly
    """That of the replicas which may have lower tiers."""


def serving_fleet(assembly: Assembly, scenario: Scenario) -> ServingFleet:
    if scenario.groups:
        return _disaggregated(assembly, scenario.groups)
    replay, size = assembly.replay, scenario.settings.fleet_size
    group, views = _group(assembly, [scenario.engine.scheduler(assembly, replica) for replica in range(size)])
    cluster = Cluster(*group, replay.blocks.requests, replay.clients(), assembly.log, assembly.clock)
    return ServingFleet(cluster, group.replicas, views, assembly)


def _disaggregated(assembly: Assembly, groups: Groups) -> ServingFleet:
    settings, replay, engine = assembly.settings, assembly.replay, groups.decode.engine
    front, back = assembly.of_group(groups.prefill, 0), assembly.of_group(groups.decode, settings.prefill_size)
    prefill, front_views = _group(front, [engine.scheduler(front, index) for index in range(settings.prefill_size)])
    decode, back_views = _group(back, [engine.decode_scheduler(back, index) for index in range(settings.fleet_size)])
    rules = HandoffRules(assembly.network, groups.decode.memory.block_bytes, settings.local_prefill_tokens)
    requests, clients = replay.blocks.requests, replay.clients()
    cluster = DisaggregatedCluster(prefill, decode, rules, requests, clients, assembly.log, assembly.clock)
    return ServingFleet(cluster, prefill.replicas + decode.replicas, front_views + back_views, front)


def _group(assembly: Assembly, schedulers: list[Scheduler]) -> tuple[ReplicaGroup, list[ReplicaView]]:
    # A jump would evict a watched request's blocks later than its steps do.
    jumps = assembly.settings.decode_jump and assembly.replay.watched_request is None
    replicas = [Replica(scheduler, assembly.host_cost, assembly.clock, jumps) for scheduler in schedulers]
    views = [ReplicaView(replica.scheduler.prefix_cache, replica) for replica in replicas]
    return ReplicaGroup(replicas, assembly.dispatcher(views)), views
