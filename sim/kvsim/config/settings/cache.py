"""What the GPU's cache is, and how it evicts."""

import msgspec
from msgspec.structs import asdict

from kvsim.config import conditions as when
from kvsim.config.plugins import Plugin, load_plugin, parse_pairs
from kvsim.config.settings.group import settings_group
from kvsim_base import units
from kvsim_base.options import integer, lower_case, number, option, switch
from kvsim_base.units import Capacity
from kvsim_policies import POLICIES
from kvsim_policies.contract import Policy

_GROUP = "Cache"


def load_policy(wanted: object) -> Plugin[Policy]:
    return load_plugin(wanted, Policy, POLICIES)


class TokenEviction(msgspec.Struct, frozen=True):
    """The sizes that `--token-eviction` gives to the parts of a capped sequence."""

    start: int = 32
    recent: int = 128
    max: int = 672
    kvcrush: int = 0

    def __str__(self) -> str:
        return ":".join(f"{key}={value}" for key, value in asdict(self).items() if value)


def _token_eviction(wanted: object) -> TokenEviction:
    pairs = parse_pairs(str(wanted))
    if not pairs or not set(pairs) <= set(TokenEviction.__struct_fields__):
        raise ValueError("expected sizes in tokens, as in start=32:recent=128:max=672, and perhaps :kvcrush=BLOCKS")
    return TokenEviction(**{key: integer(0)(value) for key, value in pairs.items()})


def _retention_interval(wanted: object) -> int | str:
    return "all" if str(wanted).lower() in ("all", "none", "null") else int(integer(0)(wanted))


@settings_group
class CacheSettings:
    policy: Plugin[Policy] = option(
        "lru,lfu,flop-efficiency,belady",
        load_policy,
        "Names with :key=value options, or my.py:Mine.",
        _GROUP,
        harmless=True,
    )
    capacity: Capacity | None = option(
        None,
        units.capacity,
        "KV memory of one replica or --dp rank, such as 40GiB or 10000blocks. Default: what the engine has left.",
        _GROUP,
        harmless=True,
    )
    block_size: int = option(
        16,
        integer(1, 1 << 20),
        "Tokens in a block of the pool. With --server the default is the engine's: 64 for vLLM, 1 for SGLang.",
        _GROUP,
        harmless=True,
    )
    engine: str = option("vllm", lower_case, "Whose rules to follow; see `kvsim list engines`.", _GROUP, harmless=True)
    hybrid_kv_cache_manager: bool = option(
        True,
        switch,
        "Give window and recurrent layers groups of their own. Without, all layers keep every token.",
        _GROUP,
        needs=when.engine("vllm"),
        harmless=True,
        before=False,
    )
    prefix_cache_retention_interval: int | str = option(
        0,
        _retention_interval,
        "Also keep windows and states at each multiple of this many tokens; 0 is off, `all` keeps every one.",
        _GROUP,
        needs=(when.SPARSE_LAYERS, when.HYBRID_MANAGER),
    )
    prefill_checkpoint: bool = option(
        True,
        switch,
        "The kernels can save a recurrent state in the middle of a chunk.",
        _GROUP,
        needs=(when.HYBRID, when.HYBRID_MANAGER),
    )
    state_fraction: float | None = option(
        None,
        number(0.001, 0.999),
        "Selects Megatron-LM's rules, with this share of the capacity for recurrent states. Default there: 0.5.",
        _GROUP,
        needs=(when.HYBRID, when.engine("vllm", "megatron")),
    )
    token_eviction: TokenEviction | None = option(
        None,
        _token_eviction,
        "Cap each running sequence, as in start=32:recent=128:max=672.",
        _GROUP,
        needs=when.SERVING,
        basic=None,
    )
