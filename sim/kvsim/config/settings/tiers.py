"""What lies below the GPU's cache."""

from kvsim.config import conditions as when
from kvsim.config.plugins import Plugin
from kvsim.config.settings.cache import load_policy
from kvsim.config.settings.group import settings_group
from kvsim_base import units
from kvsim_base.options import choice, integer, number, option, switch
from kvsim_base.units import Capacity
from kvsim_policies.contract import Policy

_GROUP = "Lower tiers"
_VLLMS_TIER = when.PLAIN_CPU_TIER, when.VLLM_TIER_RULES


@settings_group
class TierSettings:
    cpu_capacity: Capacity | None = option(
        None, units.capacity, "Host memory that caches blocks, a replica.", _GROUP, basic=None
    )
    cpu_policy: Plugin[Policy] = option(
        "lru", load_policy, "The policy of the CPU and disk tiers.", _GROUP, needs=when.LOWER_TIER
    )
    cpu_write: str = option(
        "through", choice("through", "back"), "through: as computed. back: as evicted.", _GROUP, needs=when.LOWER_TIER
    )
    cpu_shared: bool = option(
        False,
        switch,
        "The fleet shares one CPU and one disk tier of these capacities.",
        _GROUP,
        needs=(when.FLEET, when.NO_LONE_PREFILL, when.COPIES),
    )
    tier_rules: str = option(
        "vllm",
        choice("vllm", "modelled"),
        "vllm: its CPU tier, rule for rule. modelled: kvsim's own, which disks, swap and write-back always get.",
        _GROUP,
        needs=when.PLAIN_CPU_TIER,
        before="modelled",
    )
    cpu_chunk_blocks: int = option(
        1, integer(1, 1 << 20), "The blocks in a chunk, which the CPU tier stores whole.", _GROUP, needs=_VLLMS_TIER
    )
    cpu_store_threshold: int = option(
        0, integer(0), "Store a chunk once this many requests have offered it; 0 is off.", _GROUP, needs=_VLLMS_TIER
    )
    cpu_prompts_only: bool = option(True, switch, "The CPU tier stores no answers.", _GROUP, needs=_VLLMS_TIER)
    transfer_steps: int | None = option(
        None,
        integer(0, 10_000),
        "A copy takes this many steps, and not the profile's time.",
        _GROUP,
        needs=(*_VLLMS_TIER, when.FIXED_STEP),
    )
    disk_capacity: Capacity | None = option(None, units.capacity, "A disk tier below host memory.", _GROUP, basic=None)
    disk_gb_per_s: float = option(
        6.0, number(1e-6, 1e6), "The disk's bandwidth each way, in GB/s.", _GROUP, needs=(when.DISK, when.SERVING)
    )
    disk_latency_ms: float = option(
        0.1, number(0, 1e6), "The disk's time to start a copy.", _GROUP, needs=(when.DISK, when.SERVING)
    )
    preemption: str = option(
        "recompute",
        choice("recompute", "swap"),
        "recompute, or swap to host memory.",
        _GROUP,
        needs=when.SERVING,
        basic="recompute",
    )
    swap_space: Capacity = option(
        "4GiB",
        units.capacity,
        "Host memory for swaps if there is no CPU tier.",
        _GROUP,
        needs=(when.SWAP, when.NO_CPU_TIER),
    )
    recompute_if_sooner: bool = option(
        False, switch, "Skip a load if computing is predicted to be sooner.", _GROUP, needs=(when.COPIES, when.SERVING)
    )
