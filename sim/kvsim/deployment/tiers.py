"""The tiers that can lie below the GPU. A new one is a class and an entry in TIERS, besides its settings."""

from kvsim.cache.tiers.copies import Link
from kvsim.config.conditions import PLAIN_CPU_TIER, VLLM_TIER_RULES
from kvsim.config.settings import Settings
from kvsim.costs.timing import Timing
from kvsim.deployment.memory import MemoryPlan
from kvsim_base.errors import InputError
from kvsim_base.notes import Note

_GROUPS_NOTE = (
    "Lower tiers under layer groups are modelled, and not checked against vLLM. They keep what the GPU caches: every "
    "block of full attention, and windows and states at kept boundaries. A hit ends where every group can resume."
)


class TierPlan:
    """One tier of a deployment: its size, and the link to it from the tier above."""

    name: str
    """As in its setting NAME_capacity, and in results such as NAME_hit_tokens."""
    title: str
    """What tables call it."""
    link_names: tuple[str, str]
    """What results call the link's two directions: down, then up."""

    def __init__(self, settings: Settings, memory: MemoryPlan, timing: Timing) -> None:
        self.settings = settings
        self.memory = memory
        self.timing = timing
        self.cache_blocks = memory.blocks_of(f"--{self.name}-capacity", getattr(settings, f"{self.name}_capacity"))

    @property
    def pool_blocks(self) -> int:
        return self.cache_blocks

    @property
    def fleet_bytes(self) -> int:
        """What the fleet must buy: a capacity in bytes counts as stated, before it is cut into blocks."""
        settings, stated = self.settings, getattr(self.settings, f"{self.name}_capacity")
        is_stated = self.cache_blocks and stated.unit == "bytes"
        size_bytes = int(stated.amount) if is_stated else self.pool_blocks * self.memory.block_bytes
        return size_bytes * (1 if settings.cpu_shared else settings.fleet_size)

    @property
    def is_wanted(self) -> bool:
        return self.cache_blocks > 0

    def link(self, downwards: bool) -> Link:
        raise NotImplementedError

    def caveat(self) -> str:
        """What is assumed of the link's speed, if it is not the GPU profile's."""
        return ""


class HostMemory(TierPlan):
    """Where it caches nothing, it may still be swap space, and the way to the tiers below."""

    name = "cpu"
    title = "CPU"
    link_names = "swap_out", "swap_in"

    def __init__(self, settings: Settings, memory: MemoryPlan, timing: Timing) -> None:
        super().__init__(settings, memory, timing)
        self._swaps = settings.preemption == "swap"
        self._swap_blocks = memory.blocks_of("--swap-space", settings.swap_space) if self._swaps else 0

    @property
    def pool_blocks(self) -> int:
        return self.cache_blocks or self._swap_blocks

    @property
    def is_wanted(self) -> bool:
        return self.cache_blocks > 0 or self._swaps

    def link(self, downwards: bool) -> Link:
        settings, direction = self.settings, "out" if downwards else "in"
        size = self.memory.block_size
        fixed_s, block_s = self.timing.swap_cost(direction, settings.swap_kernel, settings.kv_layout, size)
        if not self.memory.is_uniform:  # that is the time of all attention layers, and a block holds one group
            token_bytes = settings.model.kv_bytes_per_token(settings.tp, settings.kv_dtype)
            block_s *= self.memory.block_bytes / (size * token_bytes)
        return Link(fixed_s, block_s)


class Disk(TierPlan):
    """A disk below host memory, whose speed and latency are settings."""

    name = "disk"
    title = "disk"
    link_names = "disk_write", "disk_read"

    def link(self, downwards: bool) -> Link:
        settings = self.settings
        return Link(settings.disk_latency_ms / 1000, self.memory.block_bytes / (settings.disk_gb_per_s * 1e9))

    def caveat(self) -> str:
        return f"the disk is an assumed {self.settings.disk_gb_per_s:g} GB/s and {self.settings.disk_latency_ms:g} ms"


TIERS: list[type[TierPlan]] = [HostMemory, Disk]
"""From the GPU down."""


def plan_tiers(settings: Settings, memory: MemoryPlan, timing: Timing) -> list[TierPlan]:
    """The tiers down to the deepest that is wanted, since copies pass through those above it."""
    tiers = [kind(settings, memory, timing) for kind in TIERS]
    while tiers and not tiers[-1].is_wanted:
        tiers.pop()
    if follows_vllms_tier(settings) and tiers[0].cache_blocks < settings.cpu_chunk_blocks:
        chunk = f"one chunk of {settings.cpu_chunk_blocks} blocks"
        raise InputError(f"--cpu-capacity {settings.cpu_capacity} is less than {chunk}; give more")
    if tiers and not memory.is_uniform:
        memory.notes.append(Note(_GROUPS_NOTE))
    elif tiers and VLLM_TIER_RULES.holds(settings) and not follows_vllms_tier(settings):
        memory.notes.append(Note(f"Copies follow kvsim's modelled rules. vLLM's need {PLAIN_CPU_TIER.wording}."))
    return tiers


def follows_vllms_tier(settings: Settings) -> bool:
    """Whether the CPU tier is vLLM's own. If not, all tiers follow the modelled rules."""
    return bool(PLAIN_CPU_TIER.holds(settings) and VLLM_TIER_RULES.holds(settings))


def transfer_steps(settings: Settings) -> int | None:
    """The steps that a copy takes, where that replaces the profile's time."""
    return settings.transfer_steps if follows_vllms_tier(settings) and settings.step_ms is not None else None
