"""Whose cache rules apply: each engine's defaults, and the settings that make no sense under it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kvsim_base.errors import InputError
from kvsim_policies.contract import OfflinePolicy, Policy, hook
from kvsim_policies.flop_efficiency import FlopEfficiency
from kvsim_policies.lru import Lru
from kvsim_policies.marconi import Marconi

if TYPE_CHECKING:
    from kvsim.config.settings import Settings

ENGINE_DEFAULTS: dict[str, dict[str, object]] = {
    "vllm": {},
    "sglang": {"mode": "sequential", "policy": "lru,lfu,slru,tlru"},
    "marconi": {"mode": "sequential", "policy": "lru,marconi", "model": "marconi-7b", "block_size": 1},
}
_POOL_HOOKS = ("reclaim", "keep", "on_store", "on_hit", "on_release", "on_split", "on_evict")


def check_pairing(settings: Settings) -> None:
    for reason in _objections(settings):
        raise InputError(reason)


def marconi_policy(policy: Policy) -> Marconi | None:
    """What a policy means in Marconi's cache. None is LRU over leaves, the paper's SGLang+."""
    if isinstance(policy, FlopEfficiency):
        return Marconi(policy.alpha)
    return policy if isinstance(policy, Marconi) else None


def _objections(settings: Settings) -> Iterator[str]:
    engine, policy, model = settings.engine, settings.policy.prototype, settings.model
    if engine != "vllm" and settings.mode == "serving":
        yield f"--engine {engine} models a cache and no scheduler, so it has no serving mode; use --mode sequential"
    if settings.token_eviction and settings.mode == "sequential":
        yield "--token-eviction acts while a request decodes, which sequential mode leaves out; use --mode serving"
    tiers = settings.cpu_capacity or settings.disk_capacity or settings.preemption == "swap"
    if engine != "vllm" and (tiers or settings.replicas > 1):
        yield f"--engine {engine} models one GPU cache alone; use --engine vllm for lower tiers and fleets"
    if settings.preemption == "swap" and settings.mode == "sequential":
        yield "nothing is preempted in sequential mode, so --preemption swap cannot act; use --mode serving"
    if tiers and model.mamba_layers:
        yield f"the recurrent states of {model} are not modelled below the GPU; leave out lower tiers and swap"
    if tiers and settings.token_eviction:
        yield "a sequence that has dropped blocks is never copied, so --token-eviction takes no lower tiers or swap"
    if isinstance(settings.cpu_policy.prototype, Marconi):
        yield "marconi scores nodes of its own tree, so it cannot be the --cpu-policy; use flop-efficiency"
    if engine != "marconi" and isinstance(policy, Marconi):
        yield f"{settings.policy} scores nodes of Marconi's own tree; add --engine marconi, or use flop-efficiency"
    if engine == "sglang" and model.mamba_layers:
        yield f"--engine sglang has no recurrent states, which {model} needs; use --engine vllm or marconi"
    if engine == "sglang" and not _only_ranks(policy):
        yield (
            f"{settings.policy} works on single blocks, and SGLang evicts whole leaves by one fixed key; use --engine "
            "vllm, or lru, lfu, fifo, mru, filo, slru, tlru or a policy of your own that only has `rank`"
        )
    if engine == "marconi" and not model.mamba_layers:
        yield f"--engine marconi is for hybrid models, and {model} has no Mamba layers; use --engine sglang or vllm"
    if engine == "marconi" and type(policy) is not Lru and marconi_policy(policy) is None:
        yield f"--engine marconi has its own eviction, so {settings.policy} cannot run there; use marconi or lru"
    if engine == "marconi" and settings.block_size != 1:
        yield "--engine marconi caches single tokens; leave --block-size out"


def _only_ranks(policy: Policy) -> bool:
    plain = policy.leaves_only and policy.caches and policy.queues == 1 and policy.lifetime_s is None
    return plain and not isinstance(policy, OfflinePolicy) and not any(hook(policy, name) for name in _POOL_HOOKS)
