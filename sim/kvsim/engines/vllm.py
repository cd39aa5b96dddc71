"""vLLM: a paged cache under a scheduler that mixes prefills and decodes."""

import re
from collections.abc import Iterator

from kvsim.cache.groups.capped import CappedAttention
from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.groups.hybrid import HybridGroup
from kvsim.cache.paged import PagedCache
from kvsim.cache.receiving import ReceivingCache
from kvsim.cache.tiers.group_cache import GroupTieredCache
from kvsim.cache.tiers.offloading_cache import OffloadingCache
from kvsim.cache.tiers.prefetch import ChunkLoader, TierLoader
from kvsim.cache.tiers.tiered_cache import TieredCache
from kvsim.config.conditions import SHARED_TIER
from kvsim.config.settings import Settings
from kvsim.costs.gpu import Gpu
from kvsim.deployment.assembly import Assembly
from kvsim.deployment.memory import MemoryPlan
from kvsim.deployment.tiers import follows_vllms_tier
from kvsim.engines.engine import Engine, wants_lower_tiers
from kvsim.engines.layer_groups import hybrid_group, steps_in_flight
from kvsim.scheduling.decoding import Decoding, FixedAcceptance, RandomAcceptance
from kvsim.scheduling.group_tiered import GroupTieredScheduler
from kvsim.scheduling.handoff import DecodeScheduler
from kvsim.scheduling.interface import Scheduler
from kvsim.scheduling.offloading import OffloadingScheduler
from kvsim.scheduling.orders import Fcfs, Lpm
from kvsim.scheduling.parts import SchedulerLimits, SchedulerParts
from kvsim.scheduling.queue import AdmissionWindow, WaitingQueue
from kvsim.scheduling.tiered import TieredScheduler
from kvsim.scheduling.vllm import VllmScheduler
from kvsim_base.errors import InputError
from kvsim_base.notes import Note
from kvsim_base.units import GIB
from kvsim_policies.marconi import Marconi
from kvsim_policies.token_eviction.cap import TokenCap


class VllmEngine(Engine):
    """vLLM's block pool and scheduler."""

    runs_belady = True

    def batch_limits(self, gpu: Gpu) -> dict[str, int]:
        """Those of `vllm serve`."""
        if gpu.memory_bytes >= 160 * GIB:
            return {"max_num_seqs": 1024, "max_num_batched_tokens": 16384}
        if gpu.memory_bytes >= 70 * GIB and not re.search("a100|gb10", gpu.device.lower()):
            return {"max_num_seqs": 1024, "max_num_batched_tokens": 8192}
        return {"max_num_seqs": 256, "max_num_batched_tokens": 2048}

    def objections(self, settings: Settings) -> Iterator[str]:
        if settings.token_eviction and settings.mode == "sequential":
            yield "--token-eviction acts while a request decodes, which sequential mode leaves out; use --mode serving"
        if settings.preemption == "swap" and settings.mode == "sequential":
            yield "nothing is preempted in sequential mode, so --preemption swap cannot act; use --mode serving"
        if wants_lower_tiers(settings) and settings.token_eviction:
            yield "a sequence that has dropped blocks is never copied, so --token-eviction takes no lower tiers or swap"
        if isinstance(settings.cpu_policy.prototype, Marconi):
            yield "marconi scores nodes of its own tree, so it cannot be the --cpu-policy; use flop-efficiency"
        if isinstance(settings.scheduling_policy.prototype, Lpm):
            yield "--scheduling-policy lpm is SGLang's; add --engine sglang, or use --cache-aware-admission-window"
        if settings.cache_aware_admission_window and type(settings.scheduling_policy.prototype) is not Fcfs:
            yield "vLLM's admission window reorders a fcfs queue alone; leave out --scheduling-policy or the window"
        if settings.speculative and settings.speculative.tokens >= settings.max_num_batched_tokens:
            yield "a token and its drafts must fit one step; raise --max-num-batched-tokens"
        yield from super().objections(settings)

    def memory(self, settings: Settings) -> MemoryPlan:
        memory = MemoryPlan(settings)
        if _token_cap(settings):
            memory.notes.append(
                Note("A trace has no attention scores, so token eviction drops the oldest blocks that it may.")
            )
        if settings.speculative and settings.mode == "serving":
            memory.notes.append(Note("The drafter's own time and KV memory are not counted."))
        return memory

    def cache(self, assembly: Assembly, replica: int) -> PagedCache:
        settings, deployment = assembly.settings, assembly.deployment
        group = self.layer_group(assembly, replica)
        if follows_vllms_tier(settings):
            chunks = assembly.replay.chunks(settings.cpu_chunk_blocks)
            return OffloadingCache(group, assembly.chunk_store(replica), chunks, settings.cpu_prompts_only)
        if deployment.tiers:
            writes_back = settings.cpu_write == "back" and any(tier.cache_blocks for tier in deployment.tiers)
            if isinstance(group, HybridGroup):
                return GroupTieredCache(group, assembly.tiers(replica), writes_back)
            return TieredCache(group, assembly.tiers(replica), writes_back)
        return PagedCache(group)

    def layer_group(self, assembly: Assembly, replica: int) -> LayerGroup:
        pool, memory = assembly.gpu_pool(replica), assembly.deployment.memory
        if cap := _token_cap(assembly.settings):
            return CappedAttention(pool, cap)
        return LayerGroup(pool, memory.block_size) if memory.is_uniform else hybrid_group(assembly, pool)

    def scheduler(self, assembly: Assembly, replica: int) -> Scheduler:
        settings = assembly.settings
        cache = self.cache(assembly, replica)
        parts = _parts(assembly, cache)
        if isinstance(cache, OffloadingCache):
            timing, shares_tier = assembly.transfer_timing(cache.store, replica), bool(SHARED_TIER.holds(settings))
            offloading = OffloadingScheduler(cache, parts, timing, shares_tier, settings.recompute_if_sooner)
            chunks = assembly.replay.chunks(settings.cpu_chunk_blocks)
            assembly.loaders.append((offloading, ChunkLoader(cache, chunks, timing.up)))
            return offloading
        if isinstance(cache, GroupTieredCache):
            return GroupTieredScheduler(cache, parts, settings.cpu_shared, settings.recompute_if_sooner)
        if isinstance(cache, TieredCache):
            swaps = settings.preemption == "swap"
            tiered = TieredScheduler(cache, parts, settings.cpu_shared, swaps, settings.recompute_if_sooner)
            assembly.loaders.append((tiered, TierLoader(cache)))
            return tiered
        return VllmScheduler(cache, parts)

    def decode_scheduler(self, assembly: Assembly, replica: int) -> Scheduler:
        cache = ReceivingCache(self.layer_group(assembly, replica))
        return DecodeScheduler(cache, _parts(assembly, cache))


def _parts(assembly: Assembly, cache: PagedCache) -> SchedulerParts:
    settings = assembly.settings
    limits = SchedulerLimits(
        batched_tokens=settings.max_num_batched_tokens,
        sequences=settings.max_num_seqs,
        # vLLM counts its placeholder block here.
        watermark_blocks=int(settings.watermark * (assembly.deployment.capacity_blocks + 1)),
        long_prefill_tokens=settings.long_prefill_token_threshold,
        reserves_prompt=settings.reserve_full_isl,
        depth=steps_in_flight(settings),
        foresees_ends=not settings.stop_tokens,
    )
    trace, queue = assembly.replay.blocks, _queue(assembly, cache)
    return SchedulerParts(trace, limits, queue, _decoding(settings), assembly.step_cost, assembly.log)


def _queue(assembly: Assembly, cache: PagedCache) -> WaitingQueue:
    settings = assembly.settings
    if window := settings.cache_aware_admission_window:
        return AdmissionWindow(cache, window, settings.cache_aware_admission_threshold)
    return assembly.queue(cache)


def _decoding(settings: Settings) -> Decoding:
    if (drafts := settings.speculative) is None:
        return Decoding()
    lookahead_tokens = drafts.tokens if drafts.keeps_kv else 0
    if drafts.rate is None:
        return FixedAcceptance(drafts.tokens, lookahead_tokens, drafts.accepted or 0)
    return RandomAcceptance(drafts.tokens, lookahead_tokens, drafts.rate, settings.seed)


def _token_cap(settings: Settings) -> TokenCap | None:
    if (sizes := settings.token_eviction) is None:
        return None
    try:
        return TokenCap(settings.block_size, sizes.start, sizes.recent, sizes.max, sizes.kvcrush)
    except ValueError as error:
        raise InputError(f"--token-eviction {sizes}: {error}") from None
