"""What the GPU's cache is, and how it evicts."""

from dataclasses import dataclass

from kvsim.config import conditions as when
from kvsim.config.plugins import Plugin, load_plugin, parse_pairs
from kvsim_base import units
from kvsim_base.options import integer, lower_case, number, option
from kvsim_base.units import Capacity
from kvsim_policies import POLICIES
from kvsim_policies.contract import Policy

_GROUP = "Cache"


def load_policy(wanted: object) -> Plugin[Policy]:
    return load_plugin(wanted, Policy, POLICIES)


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
    block_size: int = option(16, integer(1, 1 << 20), "Tokens in a block of the pool.", _GROUP, harmless=True)
    engine: str = option("vllm", lower_case, "Whose rules to follow; see `kvsim list engines`.", _GROUP, harmless=True)
    state_fraction: float = option(
        0.5,
        number(0.001, 0.999),
        "The share of a hybrid model's capacity that holds recurrent states.",
        _GROUP,
        needs=(when.HYBRID, when.engine("vllm")),
    )
    token_eviction: TokenEviction | None = option(
        None,
        _token_eviction,
        "Cap each running sequence, as in start=32:recent=128:max=672.",
        _GROUP,
        needs=when.SERVING,
        basic=None,
    )
