"""The keyword arguments of the public functions, spelled out so that editors can complete and check them.

Each is declared with `option` elsewhere, and a test holds these classes equal to those declarations.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict, TypeVar

from kvsim.fleet.routers import Router
from kvsim.scheduling.orders import QueueOrder
from kvsim_base.options import Option
from kvsim_policies.contract import Policy

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
One: TypeAlias = T | str | None
"""A value, or text as on the command line. None asks for the default."""
Many: TypeAlias = T | str | Iterable[T | str | None] | None
"""The same, or several values to compare."""


class SettingKeywords(TypedDict, total=False):
    server: One[os.PathLike[str]]
    policy: Many[Policy | type[Policy]]
    capacity: Many[str]
    block_size: Many[int]
    engine: Many[str]
    hybrid_kv_cache_manager: Many[bool]
    prefix_cache_retention_interval: Many[int]
    prefill_checkpoint: Many[bool]
    state_fraction: Many[float]
    token_eviction: Many[str]
    cpu_capacity: Many[str | int]
    cpu_policy: Many[Policy | type[Policy]]
    cpu_write: Many[str]
    cpu_shared: Many[bool]
    tier_rules: Many[str]
    cpu_chunk_blocks: Many[int]
    cpu_store_threshold: Many[int]
    cpu_prompts_only: Many[bool]
    transfer_steps: Many[int]
    disk_capacity: Many[str | int]
    disk_gb_per_s: Many[float]
    disk_latency_ms: Many[float]
    preemption: Many[str]
    swap_space: Many[str | int]
    recompute_if_sooner: Many[bool]
    replicas: Many[int]
    dp: Many[int]
    data_parallel_size: Many[int]
    router: Many[Router | type[Router]]
    prefill_replicas: Many[int]
    prefill_tp: Many[int]
    prefill_dp: Many[int]
    decode_router: Many[Router | type[Router]]
    local_prefill_tokens: Many[int]
    network_gb_per_s: Many[float]
    network_latency_ms: Many[float]
    model: Many[os.PathLike[str]]
    gpu: Many[os.PathLike[str]]
    tp: Many[int]
    tensor_parallel_size: Many[int]
    kv_dtype: Many[str]
    kv_cache_dtype: Many[str]
    gpu_memory_utilization: Many[float]
    reserve_memory: Many[bool]
    max_model_len: Many[int]
    step_ms: Many[float]
    host: Many[os.PathLike[str]]
    max_cudagraph_capture_size: Many[int]
    expert_parallel: Many[bool]
    enable_expert_parallel: Many[bool]
    detailed_steps: Many[bool]
    slot_mapping: Many[str]
    sampling_mask: Many[bool]
    swap_kernel: Many[str]
    kv_layout: Many[str]
    mode: Many[str]
    sessions: Many[int]
    max_think_s: Many[float]
    limit: Many[int]
    warmup: Many[float]
    speedup: Many[float]
    load: Many[float]
    seed: Many[int]
    hints: Many[str]
    prefetch_s: Many[float]
    max_num_batched_tokens: Many[int]
    max_num_seqs: Many[int]
    watermark: Many[float]
    long_prefill_token_threshold: Many[int]
    reserve_full_isl: Many[bool]
    async_scheduling: Many[bool]
    async_scheduling_depth: Many[int]
    stop_tokens: Many[bool]
    scheduling_policy: Many[QueueOrder | type[QueueOrder]]
    cache_aware_admission_window: Many[int]
    cache_aware_admission_threshold: Many[float]
    schedule_conservativeness: Many[float]
    speculative: Many[str]
    decode_jump: Many[bool]


class ReadingKeywords(TypedDict, total=False):
    trace_format: One[str]
    time_unit: One[str]
    trace_block_size: One[int]
    columns: One[Mapping[str, str]]
    date_order: One[str]
    subagent_times: One[str]
    closed_loop: One[bool]
    id_scope: One[str]
    benchmark_run: One[int]
    tokenizer: One[os.PathLike[str]]
    skip_bad_rows: One[bool]
    turns: One[str]
    answers_recur: One[bool]
    assume_prefix: One[int]
    assume_history: One[bool]
    start_rate: One[float]
    think_s: One[float]


class RunningKeywords(TypedDict, total=False):
    jobs: One[int]
    dask: One[str]
    resume: One[bool]
    progress: One[bool]


class GoalKeywords(TypedDict, total=False):
    slo: One[Mapping[str, float | str]]
    price: One[Mapping[str, float]]


class CompareKeywords(SettingKeywords, ReadingKeywords, GoalKeywords, RunningKeywords, total=False):
    """All that `compare` and `curve` take by name."""


class SingleRunKeywords(SettingKeywords, ReadingKeywords, GoalKeywords, total=False):
    """All that `explain` and `validate` take by name."""

    progress: One[bool]


def lists_keywords(options: Mapping[str, Option]) -> Callable[[F], F]:
    """Adds each option with its default and its help to a function's docstring, where `help` shows them."""

    def decorate(function: F) -> F:
        lines = [f"        {one.name}={one.default!r}: {one.help}" for one in options.values()]
        lines += [f"        {alias}=...: The same as {one.name}." for one in options.values() for alias in one.aliases]
        function.__doc__ = "\n".join([function.__doc__ or "", "    Keywords, with their defaults:", *lines])
        return function

    return decorate
