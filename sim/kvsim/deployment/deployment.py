"""What follows from a simulation's settings, whatever the trace."""

from kvsim.config.settings import Settings
from kvsim.costs.break_even import LoadVersusRecompute
from kvsim.costs.step import StepCost, fixed_step
from kvsim.costs.timing import Timing
from kvsim.deployment.memory import MemoryPlan
from kvsim.deployment.tiers import plan_tiers, transfer_steps
from kvsim.fleet.routers import RoundRobin

_RANKS_CAVEAT = (
    "data-parallel steps are modelled as if all ranks had equal batches; real ranks step in lockstep, and their "
    "waits for the slowest are left out"
)


class Deployment:
    """A fleet's memory, its lower tiers, and the time that its steps and copies take."""

    def __init__(self, settings: Settings, memory: MemoryPlan) -> None:
        self.settings = settings
        self.memory = memory
        self.capacity_blocks = memory.capacity_blocks
        self.capacity_bytes = memory.capacity_bytes
        self._timing = Timing(settings.model, settings.gpu, settings.tp, settings.kv_dtype, settings.expert_ranks)
        self.tiers = plan_tiers(settings, memory, self._timing)
        self.routes_in_turn = settings.fleet_size == 1 or type(settings.router.prototype) is RoundRobin

    @property
    def timing(self) -> str:
        """Says where the times come from."""
        settings = self.settings
        if settings.mode == "sequential":
            return "none"
        if settings.step_ms is None:
            sources = [self._timing.describe()]
            if settings.expert_ranks > 1:
                sources.append(_RANKS_CAVEAT)
        else:
            sources = [f"a fixed step of {settings.step_ms:g} ms"]
            if (steps := transfer_steps(settings)) is not None:
                sources.append(f"copies: {steps} steps each")
            elif self.tiers:
                sources.append(f"copies: {self._timing.describe_copies()}")
        return "; ".join([*sources, *filter(None, (tier.caveat() for tier in self.tiers))])

    def step_cost(self) -> StepCost:
        settings = self.settings
        if settings.step_ms is not None:
            return fixed_step(settings.step_ms / 1000)
        return self._timing.step_cost(settings.slot_mapping, settings.sampling_mask)

    def load_versus_recompute(self, tier_name: str) -> LoadVersusRecompute:
        """For a prefix that lies in one of the tiers."""
        depth = [tier.name for tier in self.tiers].index(tier_name)
        links = [tier.link(downwards=False) for tier in self.tiers[: depth + 1]]
        return LoadVersusRecompute(
            self.step_cost(), links, self.memory.block_size, self.settings.max_num_batched_tokens
        )
