"""SGLang: a radix tree that evicts whole leaves."""

from collections.abc import Iterator
from typing import ClassVar

from kvsim.cache.radix import RadixCache
from kvsim.config.settings import Settings
from kvsim.deployment.assembly import Assembly
from kvsim.engines.engine import Engine, one_sequential_cache
from kvsim_policies.contract import OfflinePolicy, Policy, hook
from kvsim_policies.tlru import Tlru

_POOL_HOOKS = "reclaim", "keep", "on_store", "on_hit", "on_release", "on_split", "on_evict"


class SglangEngine(Engine):
    """SGLang's radix cache."""

    defaults: ClassVar = {"mode": "sequential", "policy": "lru,lfu,slru,tlru"}

    def objections(self, settings: Settings) -> Iterator[str]:
        yield from one_sequential_cache(settings)
        yield from super().objections(settings)
        if settings.model.mamba_layers:
            yield f"--engine sglang has no recurrent states, which {settings.model} needs; use --engine vllm or marconi"
        if not _only_ranks(settings.policy.prototype):
            yield (
                f"{settings.policy} works on single blocks, and SGLang evicts whole leaves by one fixed key; use "
                "--engine vllm, or lru, lfu, fifo, mru, filo, slru, tlru or a policy of your own that only has `rank`"
            )

    def cache(self, assembly: Assembly, replica: int) -> RadixCache:
        policy, blocks = assembly.settings.policy.new(), assembly.deployment.capacity_blocks
        requests = assembly.start(policy, blocks, replica)
        return RadixCache(assembly.settings.block_size, blocks, policy, requests)


def _only_ranks(policy: Policy) -> bool:
    is_plain = policy.leaves_only and policy.caches and policy.queues == 1 and policy.lifetime_s is None
    cuts = hook(policy, "cut") and not isinstance(policy, Tlru)  # there `rank` reads the cut, as SGLang's own does
    uses_pool = cuts or any(hook(policy, name) for name in _POOL_HOOKS)
    return is_plain and not uses_pool and not isinstance(policy, OfflinePolicy)
