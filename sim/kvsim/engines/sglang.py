"""SGLang: a radix tree that evicts whole leaves, under a scheduler that puts prefills first."""

from collections.abc import Iterator
from typing import ClassVar

from kvsim.cache.radix import RadixCache, ServingRadixCache
from kvsim.config.settings import Settings
from kvsim.costs.gpu import Gpu
from kvsim.deployment.assembly import Assembly
from kvsim.deployment.memory import MemoryPlan
from kvsim.engines.engine import Engine, wants_lower_tiers
from kvsim.scheduling.orders import Lpm
from kvsim.scheduling.sglang import SglangParts, SglangScheduler
from kvsim.scheduling.sglang_queue import LpmQueue, SglangQueue
from kvsim_base.notes import Note
from kvsim_base.units import GIB
from kvsim_policies.contract import OfflinePolicy, Policy, hook
from kvsim_policies.lru import Lru
from kvsim_policies.tlru import Tlru

_POOL_HOOKS = "reclaim", "keep", "on_store", "on_hit", "on_release", "on_split", "on_evict"


class SglangEngine(Engine):
    """SGLang's radix cache and scheduler."""

    defaults: ClassVar = {"mode": "sequential", "policy": "lru,lfu,slru,tlru"}
    splits_limits = True

    def batch_limits(self, gpu: Gpu) -> dict[str, int]:
        """SGLang's `chunked_prefill_size`, and the low end of its `max_running_requests`."""
        doublings = sum(gpu.memory_bytes >= gib * GIB for gib in (20, 60, 160))
        return {"max_num_seqs": 2048, "max_num_batched_tokens": 2048 << doublings}

    def objections(self, settings: Settings) -> Iterator[str]:
        if wants_lower_tiers(settings):
            yield "--engine sglang models the GPU's cache alone; use --engine vllm for lower tiers and swap"
        if settings.token_eviction:
            yield "--engine sglang keeps every token of a sequence; use --engine vllm for --token-eviction"
        if settings.mode == "serving" and settings.speculative:
            yield "--engine sglang decodes one token a step; use --engine vllm for --speculative"
        if settings.mode == "serving" and settings.max_num_batched_tokens % settings.block_size:
            yield (
                f"SGLang prefills whole blocks, so --max-num-batched-tokens {settings.max_num_batched_tokens} must be "
                f"a multiple of --block-size {settings.block_size}; change one of them"
            )
        yield from super().objections(settings)
        if settings.model.mamba_layers:
            yield f"--engine sglang has no recurrent states, which {settings.model} needs; use --engine vllm or marconi"
        if not _only_ranks(settings.policy.prototype):
            yield (
                f"{settings.policy} works on single blocks, and SGLang evicts whole leaves by one fixed key; use "
                "--engine vllm, or lru, lfu, fifo, mru, filo, slru, tlru or a policy of your own that only has `rank`"
            )

    def memory(self, settings: Settings) -> MemoryPlan:
        memory = MemoryPlan(settings)
        if settings.mode == "serving" and settings.block_size > 1:
            memory.notes.append(Note("SGLang's own default page is one token, which is --block-size 1."))
        return memory

    def cache(self, assembly: Assembly, replica: int) -> RadixCache:
        policy, blocks = assembly.settings.policy.new(), assembly.deployment.capacity_blocks
        requests = assembly.start(policy, blocks, replica)
        cache = RadixCache(assembly.settings.block_size, blocks, policy, requests)
        cache.watch = assembly.watch("gpu", replica)
        return cache

    def scheduler(self, assembly: Assembly, replica: int) -> SglangScheduler:
        settings = assembly.settings
        policy, blocks = settings.policy.new(), assembly.deployment.capacity_blocks
        requests = assembly.start(policy, blocks, replica)
        cache = ServingRadixCache(settings.block_size, blocks, policy, requests, assembly.clock)
        cache.watch = assembly.watch("gpu", replica)
        parts = SglangParts(
            trace=assembly.replay.blocks,
            queue=_queue(assembly, cache),
            cost=assembly.step_cost,
            log=assembly.log,
            prefill_tokens=settings.max_num_batched_tokens,
            sequences=settings.max_num_seqs,
            conservativeness=settings.schedule_conservativeness,
            overlaps=settings.async_scheduling,
        )
        return SglangScheduler(cache, parts)


def _queue(assembly: Assembly, cache: ServingRadixCache) -> SglangQueue:
    refreshes = type(assembly.settings.policy.prototype) is Lru  # SGLang goes by the policy's name
    if type(assembly.settings.scheduling_policy.prototype) is Lpm:
        return LpmQueue(cache, refreshes)
    return SglangQueue(assembly.queue(cache), cache, refreshes)


def _only_ranks(policy: Policy) -> bool:
    is_plain = policy.leaves_only and policy.caches and policy.queues == 1 and policy.lifetime_s is None
    cuts = hook(policy, "cut") and not isinstance(policy, Tlru)  # there `rank` reads the cut, as SGLang's own does
    uses_pool = cuts or any(hook(policy, name) for name in _POOL_HOOKS)
    return is_plain and not uses_pool and not isinstance(policy, OfflinePolicy)
