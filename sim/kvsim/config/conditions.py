"""The conditions under which settings act. Each takes a `Settings`, whose declarations name them with `needs`."""

from typing import Any

from kvsim_base.options import Condition
from kvsim_base.units import Capacity


def _has_room(capacity: Capacity | None) -> bool:
    return capacity is not None and capacity.amount > 0


def _has_lower_tier(settings: Any) -> bool:
    return any(_has_room(value) for name, value in vars(settings).items() if name.endswith("_capacity"))


def _copies_blocks(settings: Any) -> bool:
    return _has_lower_tier(settings) or settings.preemption == "swap"


def _shares_tier(settings: Any) -> bool:
    """If prefill and decode are apart, only the prefill group has lower tiers."""
    has_sharers = (settings.prefill_size or settings.fleet_size) > 1
    return settings.cpu_shared and has_sharers and _copies_blocks(settings)


def _uses_network(settings: Any) -> bool:
    return settings.mode == "serving" and (settings.prefill_replicas > 0 or _shares_tier(settings))


def _suits_vllms_tier(settings: Any) -> bool:
    is_alone = not _has_room(settings.disk_capacity) and settings.preemption != "swap"
    is_served = settings.mode == "serving" and _has_room(settings.cpu_capacity)
    return is_served and is_alone and settings.cpu_write == "through" and not _has_sparse_groups(settings)


def _uses_the_gpu(settings: Any) -> bool:
    """In serving mode it sets the defaults of the batch limits, if nothing else."""
    return settings.mode == "serving" or settings.capacity is None


def _manages_groups(settings: Any) -> bool:
    """--state-fraction, token eviction and swap belong to the uniform pool."""
    budgets_states = settings.state_fraction is not None and settings.model.mamba_layers
    is_wanted = settings.engine == "vllm" and settings.hybrid_kv_cache_manager and not budgets_states
    return is_wanted and not settings.token_eviction and settings.preemption != "swap"


def _has_sparse_layers(settings: Any) -> bool:
    return bool(settings.model.sliding_layers or settings.model.mamba_layers)


def _has_sparse_groups(settings: Any) -> bool:
    return _manages_groups(settings) and _has_sparse_layers(settings)


def engine(name: str, *alike: str) -> Condition[Any]:
    return Condition(f"--engine {name}", lambda settings: settings.engine in (name, *alike))


SERVING = Condition[Any]("--mode serving", lambda settings: settings.mode == "serving")
SESSIONS = Condition[Any]("--sessions", lambda settings: settings.sessions is not None)
FLEET = Condition[Any](
    "a fleet (--replicas 2 or more)", lambda settings: settings.prefill_size + settings.fleet_size > 1
)
DISAGGREGATION = Condition[Any]("--prefill-replicas", lambda settings: settings.prefill_replicas)
NO_LONE_PREFILL = Condition[Any]("--prefill-replicas 2 or more", lambda settings: settings.prefill_size != 1)
DECODE_FLEET = Condition[Any]("--replicas 2 or more", lambda settings: settings.fleet_size > 1)
SHARED_TIER = Condition[Any]("a tier that a fleet shares (--cpu-shared)", _shares_tier)
NETWORK = Condition[Any](f"--prefill-replicas or {SHARED_TIER.wording}, in serving mode", _uses_network)
LOWER_TIER = Condition[Any]("a lower tier (--cpu-capacity or --disk-capacity)", _has_lower_tier)
NO_CPU_TIER = Condition[Any]("a setup without --cpu-capacity", lambda settings: not _has_room(settings.cpu_capacity))
DISK = Condition[Any]("a disk tier (--disk-capacity)", lambda settings: _has_room(settings.disk_capacity))
SWAP = Condition[Any]("--preemption swap", lambda settings: settings.preemption == "swap")
COPIES = Condition[Any]("a lower tier (--cpu-capacity or --disk-capacity) or --preemption swap", _copies_blocks)
PLAIN_CPU_TIER = Condition[Any](
    "a write-through CPU tier in serving mode, with no disk, swap or layer groups", _suits_vllms_tier
)
VLLM_TIER_RULES = Condition[Any]("--tier-rules vllm", lambda settings: settings.tier_rules == "vllm")
FIXED_STEP = Condition[Any]("a fixed --step-ms", lambda settings: settings.step_ms is not None)
HYBRID = Condition[Any]("a hybrid --model, with recurrent layers", lambda settings: settings.model.mamba_layers)
SPARSE_LAYERS = Condition[Any]("a --model with window or recurrent layers", _has_sparse_layers)
SPREAD_EXPERTS = Condition[Any](
    "a --model with experts on several GPUs", lambda settings: settings.model.experts and settings.tp * settings.dp > 1
)
HYBRID_MANAGER = Condition[Any]("vLLM's layer groups, and not a uniform pool", _manages_groups)
GPU_STEP_TIME = Condition[Any]("the GPU's own step time (no --step-ms)", lambda settings: settings.step_ms is None)
DEFAULT_CAPACITY = Condition[Any]("the default capacity (no --capacity)", lambda settings: settings.capacity is None)
GPU_IN_USE = Condition[Any]("--mode serving, or the GPU's memory (no --capacity)", _uses_the_gpu)
CHUNKS = Condition[Any](GPU_IN_USE.wording, lambda settings: _uses_the_gpu(settings) or _has_sparse_groups(settings))
ASYNC = Condition[Any]("--async-scheduling", lambda settings: settings.async_scheduling)
WINDOW = Condition[Any]("--cache-aware-admission-window", lambda settings: settings.cache_aware_admission_window)
