"""Builds a scenario's caches, each with its own copy of its policy, and the dispatcher in front of them."""

from typing import TypeVar

from kvsim.cache.copies import Link
from kvsim.cache.offload import Level, Offload
from kvsim.cache.pool import BlockPool
from kvsim.cache.states import States
from kvsim.cache.tier import Tier
from kvsim.deployment.replay_input import ReplayInput
from kvsim.fleet.dispatch import Dispatcher, ReplicaView
from kvsim.simulation.scenario import Scenario
from kvsim_policies.contract import Context, OfflinePolicy, Policy
from kvsim_policies.no_cache import NoCache
from kvsim_policies.support.future import Future

P = TypeVar("P", bound=Policy)


class Assembly:
    def __init__(self, workload: ReplayInput, scenario: Scenario) -> None:
        self._workload = workload
        self._scenario = scenario
        self._settings = scenario.settings

    def started(self, policy: P, capacity_blocks: int, replica: int | None = None) -> P:
        settings = self._settings
        policy.context = Context(capacity_blocks, settings.block_size, settings.seed, settings.model)
        if isinstance(policy, OfflinePolicy):
            share = (replica, settings.replicas) if replica is not None and self._scenario.routes_in_turn else (0, 1)
            policy.future = Future(self._workload.uses, self._scenario.capacity_blocks, *share)
        policy.start()
        return policy

    def caches(self) -> list[tuple[BlockPool, Offload | None]]:
        """For each replica."""
        settings, scenario = self._settings, self._scenario
        pools = [self._gpu_pool(replica) for replica in range(settings.replicas)]
        if not scenario.offloads:
            return [(pool, None) for pool in pools]
        below = [self._lower_tiers(None)] if settings.cpu_shared else [self._lower_tiers(n) for n in range(len(pools))]
        caches: list[tuple[BlockPool, Offload | None]] = []
        for index, pool in enumerate(pools):
            cpu, disk = below[index % len(below)]
            level = Level(cpu, scenario.pcie_link("out"), scenario.pcie_link("in"))
            caches.append((pool, Offload(pool, level, disk, scenario.writes_back, settings.block_size)))
        return caches

    def dispatcher(self, views: list[ReplicaView]) -> Dispatcher:
        conversations = self._workload.trace.conversation.tolist()
        return Dispatcher(self._settings.router.new().route, views, self._settings.block_size, conversations)

    def _gpu_pool(self, replica: int) -> BlockPool:
        settings, blocks = self._settings, self._scenario.capacity_blocks
        states = States(self._scenario.state_slots, settings.block_size) if settings.model.mamba_layers else None
        return BlockPool(blocks, self.started(settings.policy.new(), blocks, replica), states)

    def _lower_tiers(self, replica: int | None) -> tuple[Tier, Level]:
        """One that was not asked for caches nothing, though host memory may still be swap space."""
        scenario = self._scenario

        def tier(blocks: int, otherwise: int = 0) -> Tier:
            policy = self._settings.cpu_policy.new() if blocks else NoCache()
            return Tier(BlockPool(blocks or otherwise, self.started(policy, blocks, replica)))

        disk = Level(tier(scenario.disk_blocks), scenario.disk_link(), scenario.disk_link())
        return tier(scenario.cpu_blocks, scenario.swap_blocks), disk


def links_of(offloads: list[Offload]) -> dict[str, list[Link]]:
    """The distinct links of a fleet, by the name that they have in results."""
    return {
        "swap_out": [offload.cpu.down for offload in offloads],
        "swap_in": [offload.cpu.up for offload in offloads],
        "disk_write": list(dict.fromkeys(offload.disk.down for offload in offloads)),
        "disk_read": list(dict.fromkeys(offload.disk.up for offload in offloads)),
    }
