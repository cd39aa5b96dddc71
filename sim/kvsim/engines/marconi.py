"""Marconi: a tree of tokens for hybrid models, with a recurrent state at each node."""

from collections.abc import Iterator
from typing import ClassVar

from kvsim.cache.marconi import MarconiCache
from kvsim.config.settings import Settings
from kvsim.deployment.assembly import Assembly
from kvsim.deployment.memory import MemoryPlan
from kvsim.engines.engine import Engine, one_sequential_cache
from kvsim_base.errors import InputError
from kvsim_policies.contract import Policy
from kvsim_policies.flop_efficiency import FlopEfficiency
from kvsim_policies.lru import Lru
from kvsim_policies.marconi import Marconi


class MarconiEngine(Engine):
    """Marconi's cache for hybrid models."""

    defaults: ClassVar = {"mode": "sequential", "policy": "lru,marconi", "model": "marconi-7b", "block_size": 1}

    def objections(self, settings: Settings) -> Iterator[str]:
        policy, model = settings.policy.prototype, settings.model
        yield from one_sequential_cache(settings)
        if not model.mamba_layers:
            yield f"--engine marconi is for hybrid models, and {model} has no Mamba layers; use --engine sglang or vllm"
        if type(policy) is not Lru and _as_marconi(policy) is None:
            yield f"--engine marconi has its own eviction, so {settings.policy} cannot run there; use marconi or lru"
        if settings.block_size != 1:
            yield "--engine marconi caches single tokens; leave --block-size out"

    def memory(self, settings: Settings) -> MemoryPlan:
        memory = MemoryPlan(settings)
        if settings.capacity and settings.capacity.unit == "bytes":
            memory.capacity_bytes = settings.capacity.amount  # it counts bytes, not blocks
        return memory

    def cache(self, assembly: Assembly, replica: int) -> MarconiCache:
        trace, memory = assembly.replay.trace, assembly.deployment.memory
        if not trace.answers_recur:
            raise InputError(
                f"{trace.origin.name}: --engine marconi stores a state after each answer, and this trace does not hold "
                "the answers; use one of token ids (input_tokens, output_tokens), or --engine vllm"
            )
        if policy := _as_marconi(assembly.settings.policy.new()):
            assembly.start(policy, memory.capacity_blocks, replica)
        sizes = memory.capacity_bytes, assembly.settings.model.state_bytes_at_16_bits, memory.block_bytes
        cache = MarconiCache(assembly.replay.blocks.requests, *sizes, policy)
        cache.watch = assembly.watch("gpu", replica)
        return cache


def _as_marconi(policy: Policy) -> Marconi | None:
    """What a policy means in Marconi's cache. None is LRU over leaves, the paper's SGLang+."""
    if isinstance(policy, FlopEfficiency):
        return Marconi(policy.alpha)
    return policy if isinstance(policy, Marconi) else None
