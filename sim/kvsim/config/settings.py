"""Every setting of a simulation, declared once for its flag, its TOML key and its Python argument."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kvsim.config import conditions as when
from kvsim.config.plugins import Plugin, load_plugin, parse_pairs
from kvsim.costs.gpu import Gpu, load_gpu
from kvsim.costs.hf_config import load_model
from kvsim.costs.model import KV_ELEMENT_BYTES, Model
from kvsim.costs.profile import LAYOUTS, SLOT_MAPPINGS, SWAP_KERNELS
from kvsim.fleet.routers import ROUTERS, Router
from kvsim_base import units
from kvsim_base.errors import InputError
from kvsim_base.options import UNDECLARED, Option, choice, integer, lower_case, number, option, options_of, switch
from kvsim_base.units import Capacity
from kvsim_policies import POLICIES
from kvsim_policies.contract import Policy

_CACHE, _HARDWARE, _REPLAY, _SCHEDULER = "Cache", "Model and GPU", "Replay", "Scheduler, as in vLLM"
_TIERS, _FLEET = "Lower tiers", "Fleet"


def _policy(wanted: object) -> Plugin[Policy]:
    return load_plugin(wanted, Policy, POLICIES)


def _router(wanted: object) -> Plugin[Router]:
    return load_plugin(wanted, Router, ROUTERS)


@dataclass(frozen=True)
class TokenEviction:
    """The sizes that `--token-eviction` gives to the parts of a capped sequence."""

    start: int = 32
    recent: int = 128
    max: int = 672
    kvcrush: int = 0

    def __str__(self) -> str:
        return ":".join(f"{key}={value}" for key, value in vars(self).items() if value)


def _token_eviction(wanted: object) -> TokenEviction:
    pairs = parse_pairs(str(wanted))
    if not pairs or not set(pairs) <= set(vars(TokenEviction())):
        raise ValueError("expected sizes in tokens, as in start=32:recent=128:max=672, and perhaps :kvcrush=BLOCKS")
    return TokenEviction(**{key: integer(0)(value) for key, value in pairs.items()})


@dataclass(frozen=True)
class Settings:
    """One simulation. Get these from `expand`, which reads the values and the defaults alike."""

    policy: Plugin[Policy] = option(
        "lru,lfu,flop-efficiency,belady",
        _policy,
        "Names with :key=value options, or my.py:Mine.",
        _CACHE,
        harmless=True,
    )
    capacity: Capacity | None = option(
        None,
        units.capacity,
        "KV memory of one replica, such as 40GiB or 10000blocks. Default: what is left beside the weights.",
        _CACHE,
        harmless=True,
    )
    block_size: int = option(16, integer(1, 1 << 20), "Tokens in a block of the pool.", _CACHE, harmless=True)
    engine: str = option("vllm", lower_case, "Whose rules to follow; see `kvsim list engines`.", _CACHE, harmless=True)
    state_fraction: float = option(
        0.5,
        number(0.001, 0.999),
        "The share of a hybrid model's capacity that holds recurrent states.",
        _CACHE,
        needs=(when.HYBRID, when.engine("vllm")),
    )
    token_eviction: TokenEviction | None = option(
        None,
        _token_eviction,
        "Cap each running sequence, as in start=32:recent=128:max=672.",
        _CACHE,
        needs=when.SERVING,
        basic=None,
    )

    cpu_capacity: Capacity | None = option(
        None, units.capacity, "Host memory that caches blocks, a replica.", _TIERS, basic=None
    )
    cpu_policy: Plugin[Policy] = option(
        "lru", _policy, "The policy of the CPU and disk tiers.", _TIERS, needs=when.LOWER_TIER
    )
    cpu_write: str = option(
        "through", choice("through", "back"), "through: as computed. back: as evicted.", _TIERS, needs=when.LOWER_TIER
    )
    cpu_shared: bool = option(
        False,
        switch,
        "The fleet shares one CPU and one disk tier of these capacities.",
        _TIERS,
        needs=(when.FLEET, when.COPIES),
    )
    disk_capacity: Capacity | None = option(None, units.capacity, "A disk tier below host memory.", _TIERS, basic=None)
    disk_gb_per_s: float = option(
        6.0, number(1e-6, 1e6), "The disk's bandwidth each way, in GB/s.", _TIERS, needs=(when.DISK, when.SERVING)
    )
    disk_latency_ms: float = option(
        0.1, number(0, 1e6), "The disk's time to start a copy.", _TIERS, needs=(when.DISK, when.SERVING)
    )
    preemption: str = option(
        "recompute",
        choice("recompute", "swap"),
        "recompute, or swap to host memory.",
        _TIERS,
        needs=when.SERVING,
        basic="recompute",
    )
    swap_space: Capacity = option(
        "4GiB",
        units.capacity,
        "Host memory for swaps if there is no CPU tier.",
        _TIERS,
        needs=(when.SWAP, when.NO_CPU_TIER),
    )
    recompute_if_sooner: bool = option(
        False, switch, "Skip a load if computing is predicted to be sooner.", _TIERS, needs=(when.COPIES, when.SERVING)
    )

    replicas: int = option(1, integer(1, 4096), "Copies of the server, each with its own cache.", _FLEET, basic=1)
    router: Plugin[Router] = option(
        "round-robin", _router, f"{', '.join(ROUTERS)} or my.py:Mine.", _FLEET, needs=when.FLEET
    )

    model: Model = option(
        "llama-3.1-8b", load_model, "A preset, or a Hugging Face config.json.", _HARDWARE, harmless=True
    )
    gpu: Gpu = option(
        "h100",
        load_gpu,
        "A preset, or a profile from `kvsim calibrate`.",
        _HARDWARE,
        needs=when.GPU_IN_USE,
        harmless=True,
    )
    tp: int = option(
        1, integer(1, 1024), "GPUs that share one replica by tensor parallelism.", _HARDWARE, harmless=True
    )
    kv_dtype: str = option(
        "auto", choice(*KV_ELEMENT_BYTES), "auto (16 bits), fp8 or fp8_ds_mla.", _HARDWARE, harmless=True
    )
    step_ms: float | None = option(
        None, number(1e-6, 1e6), "A fixed step time in place of the GPU's.", _HARDWARE, needs=when.SERVING
    )
    slot_mapping: str = option(
        "gpu",
        choice(*SLOT_MAPPINGS),
        "Where slots are mapped: gpu, numpy or torch.",
        _HARDWARE,
        needs=(when.SERVING, when.GPU_STEP_TIME),
    )
    sampling_mask: bool = option(
        False, switch, "Each step also returns the sampling mask.", _HARDWARE, needs=(when.SERVING, when.GPU_STEP_TIME)
    )
    swap_kernel: str = option(
        "tuned",
        choice(*SWAP_KERNELS),
        "How blocks are copied: tuned or per-page.",
        _HARDWARE,
        needs=(when.COPIES, when.SERVING),
    )
    kv_layout: str = option(
        "per-layer", choice(*LAYOUTS), "per-layer or block-outermost.", _HARDWARE, needs=(when.COPIES, when.SERVING)
    )

    mode: str = option(
        "serving",
        choice("serving", "sequential"),
        "serving: arrivals, batching and time. sequential: one prompt at a time.",
        _REPLAY,
        basic="sequential",
    )
    limit: int | None = option(None, integer(1), "Replay only the first N requests.", _REPLAY, harmless=True)
    warmup: float = option(
        0.0, number(0, 0.999), "The fraction of requests left out of the results.", _REPLAY, harmless=True
    )
    speedup: float = option(1.0, number(1e-6, 1e12), "Arrivals come this many times faster.", _REPLAY, harmless=True)
    seed: int = option(0, integer(0), "Seeds all that is random, the built-in trace too.", _REPLAY, harmless=True)

    max_num_batched_tokens: int = option(
        8192, integer(1), "The token budget of a step.", _SCHEDULER, needs=when.SERVING
    )
    max_num_seqs: int = option(256, integer(1), "The most requests running at once.", _SCHEDULER, needs=when.SERVING)
    watermark: float = option(
        0.0, number(0, 0.999), "The fraction of the pool that admission leaves.", _SCHEDULER, needs=when.SERVING
    )
    long_prefill_token_threshold: int = option(
        0, integer(0), "The longest prefill chunk; 0 is off.", _SCHEDULER, needs=when.SERVING
    )
    reserve_full_isl: bool = option(
        True, switch, "Admit a request only if its whole prompt fits.", _SCHEDULER, needs=when.SERVING
    )
    decode_jump: bool = option(
        True, switch, "Skip over plain decode steps. Results are the same.", _SCHEDULER, needs=when.SERVING
    )

    def changed(self, **values: object) -> "Settings":
        return replace(self, **{name: SETTINGS[name].read(value) for name, value in values.items()})

    def plugins(self) -> list[Plugin[Any]]:
        """Lists the policies and the router, in the order of their declarations."""
        return [value for value in vars(self).values() if isinstance(value, Plugin)]

    def basic(self) -> "Settings":
        """Reduces the setup to one cache that takes one prompt at a time."""
        return self.changed(**{name: one.basic for name, one in SETTINGS.items() if one.basic is not UNDECLARED})

    def plain(self) -> dict[str, Any]:
        """Returns the settings as JSON values that `expand` reads back."""
        values = vars(self).items()
        return {name: value if isinstance(value, int | float | None) else str(value) for name, value in values}


SETTINGS = options_of(Settings)


def values_of(setting: Option, value: object) -> list[Any]:
    value = setting.default if value is None else value
    if isinstance(value, Mapping):
        raise InputError(f"{setting.flag} is a table; give it a value or a list")
    if isinstance(value, str):
        items: list[object] = [value] if os.path.isfile(value) else [part for part in value.split(",") if part.strip()]
    else:
        items = list(value) if isinstance(value, Iterable) else [value]
    if not items:
        raise InputError(f"{setting.flag} is empty; give a value, or leave it out")
    return [setting.read(None if setting.default is None and item == "none" else item) for item in items]
