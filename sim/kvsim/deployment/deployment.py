"""What follows from a simulation's settings, whatever the trace."""

import numpy as np

from kvsim.cache.clock import Clock
from kvsim.config.conditions import NETWORK
from kvsim.config.settings import Settings
from kvsim.costs.break_even import LoadVersusRecompute
from kvsim.costs.first_timing import FirstTiming
from kvsim.costs.host import HOSTS
from kvsim.costs.step import StepCost, fixed_step
from kvsim.costs.timing import Timing
from kvsim.deployment.accuracy import describe_accuracy
from kvsim.deployment.foresight import group_needs
from kvsim.deployment.layout import GroupPlan
from kvsim.deployment.memory import MemoryPlan
from kvsim.deployment.network import describe_network, new_network
from kvsim.deployment.tiers import plan_tiers, transfer_steps
from kvsim.fleet.routers import RoundRobin

_RANKS_CAVEAT = (
    "data-parallel steps are modelled as if all ranks had equal batches; real ranks step in lockstep, and their "
    "waits for the slowest are left out"
)


class _GroupsLoadVersusRecompute(LoadVersusRecompute, frozen=True):
    """Each layer group loads the blocks that it needs to resume at the prefix's end."""

    groups: list[GroupPlan]

    def load_ns(self, blocks: int) -> int:
        size, tokens = self.block_size, np.array([blocks * self.block_size])
        return super().load_ns(sum(blocks - group_needs(plan, size, tokens).starts[0] for plan in self.groups))


class Deployment:
    """A fleet's memory, its lower tiers, and the time that its steps and copies take."""

    def __init__(self, settings: Settings, memory: MemoryPlan) -> None:
        self.settings = settings
        self.memory = memory
        self.capacity_blocks = memory.capacity_blocks
        self.capacity_bytes = memory.capacity_bytes
        self.host = settings.host if settings.step_ms is None else HOSTS["none"]
        self._timing = (Timing if settings.detailed_steps else FirstTiming)(
            settings.model,
            settings.gpu,
            settings.tp,
            settings.served_kv_dtype,
            settings.expert_ranks,
            settings.expert_parallel,
        )
        self.tiers = plan_tiers(settings, memory, self._timing)
        self.routes_in_turn = settings.fleet_size == 1 or type(settings.router.prototype) is RoundRobin

    @property
    def timing(self) -> str:
        """Says where the times come from, and how far to trust them."""
        settings = self.settings
        if settings.mode == "sequential":
            return "none"
        if settings.step_ms is None:
            sources = [self._timing.describe()]
            if settings.expert_ranks > 1:
                sources.append(_RANKS_CAVEAT)
            sources.append(describe_accuracy(settings))
        else:
            sources = [f"a fixed step of {settings.step_ms:g} ms"]
            if (steps := transfer_steps(settings)) is not None:
                sources.append(f"copies: {steps} steps each")
            elif self.tiers:
                sources.append(f"copies: {self._timing.describe_copies()}")
        if settings.prefill_replicas:
            sources.append("the handoff from prefill to decode is modelled, not measured")
        if NETWORK.holds(settings):
            sources.append(describe_network(settings))
        return "; ".join([*sources, *filter(None, (tier.caveat() for tier in self.tiers))])

    def tier_bytes(self) -> dict[str, int]:
        """The memory that the whole fleet has in each lower tier, by its name."""
        return {tier.name: tier.fleet_bytes for tier in self.tiers if tier.pool_blocks}

    def step_cost(self) -> StepCost:
        settings = self.settings
        if settings.step_ms is not None:
            return fixed_step(settings.step_ms / 1000)
        return self._timing.step_cost(settings.slot_mapping, settings.sampling_mask, self.host)

    def load_versus_recompute(self, tier_name: str) -> LoadVersusRecompute:
        """For a prefix that lies in one of the tiers."""
        depth = [tier.name for tier in self.tiers].index(tier_name)
        links = [tier.link(downwards=False) for tier in self.tiers[: depth + 1]]
        if NETWORK.holds(self.settings):
            network = new_network(self.settings, Clock())
            network.connect(0, self.settings.tp)
            links[0] = network.to_shared_tier(0, links[0], links[0], self.memory.block_bytes)[1]
        memory, chunk_tokens = self.memory, self.settings.max_num_batched_tokens
        return _GroupsLoadVersusRecompute(self.step_cost(), links, memory.block_size, chunk_tokens, memory.groups)
