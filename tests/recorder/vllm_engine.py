"""Runs requests through vLLM's own engine core: its scheduler, pool, batch queue and offloading connector."""

import tempfile
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from vllm import config as vllm
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.core import EngineCore
from vllm.v1.request import Request

from kvsim.config.speculation import parse_speculation

from .goldens import CPU_POLICIES, ID_TOKENS
from .vllm_models import MODELS
from .vllm_worker import Worker, stop_token

_SAME_NAMES = (
    *("max_num_batched_tokens", "max_num_seqs", "watermark", "long_prefill_token_threshold", "async_scheduling_depth"),
    *("cache_aware_admission_window", "cache_aware_admission_threshold"),
)
_ENDLESS_PREEMPTIONS = 2000
_LOOKUPS = {  # the goldens' names for the four counters of each of vLLM's statistics
    "prefix_cache_stats": ("prefix_cache_queries", "prefix_cache_hits", "readmission_queries", "readmission_hits"),
    "connector_prefix_cache_stats": ("cpu_queries", "cpu_hits", "cpu_readmission_queries", "cpu_readmission_hits"),
}


@dataclass
class Setup:
    """The settings that can be recorded, under kvsim's names. Capacities are given in blocks, as in `400blocks`."""

    capacity: str
    mode: str = "serving"
    policy: str = "lru"
    block_size: int = 16
    step_ms: int = 20
    model: str = "llama-3.1-8b"
    max_model_len: int | None = None
    prefix_cache_retention_interval: int | str = 0
    prefill_checkpoint: bool = True
    max_num_batched_tokens: int = 8192
    max_num_seqs: int = 64
    watermark: float = 0.0
    long_prefill_token_threshold: int = 0
    reserve_full_isl: bool = True
    async_scheduling: bool = True
    async_scheduling_depth: int = 2
    stop_tokens: bool = True
    scheduling_policy: str = "fcfs"
    cache_aware_admission_window: int = 0
    cache_aware_admission_threshold: float = 0.5
    speculative: str | None = None
    cpu_capacity: str = "0blocks"
    cpu_policy: str = "lru"
    cpu_chunk_blocks: int = 1
    cpu_store_threshold: int = 0
    cpu_prompts_only: bool = True
    transfer_steps: int = 0

    def __post_init__(self):
        self.blocks, self.cpu_blocks = (int(text.removesuffix("blocks")) for text in (self.capacity, self.cpu_capacity))
        self.speculation = parse_speculation(self.speculative) if self.speculative else None
        self.async_scheduling &= self.mode == "serving"
        self.stop_tokens &= self.async_scheduling
        if self.policy != "lru" or (self.speculation and self.speculation.accepted is None):
            raise ValueError("vLLM is recorded under policy=lru, and speculation with accepted=N")


class _SortedSet(set):
    """The CPU tier hears of finished requests in the order of a set, which would differ from process to process."""

    def __iter__(self):
        return iter(sorted(set.__iter__(self)))


def record(rows, setup):
    """Returns a golden's `config`, `totals` and `per_request`."""
    if setup.mode == "sequential":
        rows = [row | {"output_length": 1} for row in rows]
    engine, worker = start(rows, setup)
    requests, totals = serve(rows, setup, engine, worker)
    columns = {name: [request[name] for request in requests] for name in requests[0]}
    totals |= {"requests": len(rows), "prompt_tokens": sum(row["input_length"] for row in rows)}
    if setup.mode == "sequential":
        totals = {name: totals[name] for name in ("requests", "prompt_tokens")}
        columns = {"hit_tokens": columns["cached_tokens"]}
    else:
        totals |= {**worker.totals, "end_ms": max(columns["finish_ms"])}
    totals |= {name: sum(column) for name, column in columns.items() if name.endswith(("tokens", "preemptions"))}
    if setup.scheduling_policy == "priority":
        columns["priority"] = [row.get("priority", 0) for row in rows]
    return {"config": _describe(setup, engine, worker), "totals": totals, "per_request": columns}


def start(rows, setup, adjust=lambda config, worker: None):
    """Returns an engine that can serve these rows, and its worker. `adjust` is called just before it is built."""
    # vLLM refuses a pool that cannot hold a request of max_model_len, so that is set just out of reach.
    longest = setup.max_model_len or max(row["input_length"] + row["output_length"] for row in rows) + 64
    with tempfile.TemporaryDirectory() as folder:
        MODELS[setup.model].write_config(Path(folder), longest)
        config = _vllm_config(setup, folder, longest)
        worker = Worker(config, MODELS[setup.model].layer_configs(config, setup.prefill_checkpoint), setup)
        adjust(config, worker)
        engine = EngineCore(config, lambda _: worker, collect_stats=True)
    worker.scheduler = engine.scheduler
    worker.accepted_drafts = setup.speculation.accepted if setup.speculation else 0
    return engine, worker


def _vllm_config(setup, folder, max_model_len):
    model = vllm.ModelConfig(
        model=folder, max_model_len=max_model_len, dtype="bfloat16", skip_tokenizer_init=True, enforce_eager=True
    )
    interval = setup.prefix_cache_retention_interval
    parts = {
        "model_config": model,
        "parallel_config": vllm.ParallelConfig(),
        "device_config": vllm.DeviceConfig("cpu"),
        "cache_config": vllm.CacheConfig(
            block_size=setup.block_size,
            num_gpu_blocks_override=setup.blocks + 1,
            enable_prefix_caching=True,
            prefix_cache_retention_interval=None if interval == "all" else interval,
        ),
        "scheduler_config": vllm.SchedulerConfig(
            max_model_len=max_model_len,
            is_encoder_decoder=False,
            enable_chunked_prefill=True,
            async_scheduling=False,
            policy=setup.scheduling_policy,
            scheduler_reserve_full_isl=setup.reserve_full_isl,
            **{name: getattr(setup, name) for name in _SAME_NAMES},
        ),
    }
    if setup.speculation:
        parts["speculative_config"] = vllm.SpeculativeConfig(
            method=setup.speculation.method,
            model=folder if setup.speculation.keeps_kv else None,
            num_speculative_tokens=setup.speculation.tokens,
            target_model_config=model,
            target_parallel_config=parts["parallel_config"],
        )
    if setup.cpu_blocks:
        options = {  # the worker adds the bytes, once it knows those of a block
            "eviction_policy": {ours: theirs for theirs, ours in CPU_POLICIES.items()}[setup.cpu_policy],
            "blocks_per_chunk": setup.cpu_chunk_blocks,
            "store_threshold": setup.cpu_store_threshold,
            "offload_prompt_only": setup.cpu_prompts_only,
        }
        parts["kv_transfer_config"] = vllm.KVTransferConfig(
            kv_connector="OffloadingConnector", kv_role="kv_both", kv_connector_extra_config=options
        )
    config = vllm.VllmConfig(**parts)
    # These are set afterwards, because vLLM changes them when it finds no GPU.
    config.scheduler_config.async_scheduling = setup.async_scheduling
    config.scheduler_config.disable_hybrid_kv_cache_manager = False
    config.cache_config.enable_extensible_kv_cache = False
    return config


def serve(rows, setup, engine, worker):
    scheduler, arrivals, served, lookups = engine.scheduler, deque(enumerate(rows)), [{} for _ in rows], Counter()
    unfinished = {}
    while (is_busy := scheduler.has_requests() or engine.batch_queue) or arrivals:
        if not is_busy:
            worker.now_ms = max(worker.now_ms, arrivals[0][1]["timestamp"])
        while arrivals and (
            arrivals[0][1]["timestamp"] <= worker.now_ms if setup.mode == "serving" else not unfinished
        ):
            request = make_request(*arrivals.popleft(), setup, engine, worker)
            unfinished[request.request_id] = request
            engine.add_request(request)
        scheduler.finished_req_ids = _SortedSet(scheduler.finished_req_ids)
        results, has_run = engine.step_fn()
        engine.post_step(has_run)
        if any(request.num_preemptions > _ENDLESS_PREEMPTIONS for request in unfinished.values()):
            raise TimeoutError("vLLM preempts a request for ever")
        for result in (results or {}).values():
            for kind, names in _LOOKUPS.items():
                if stats := getattr(result.scheduler_stats, kind, None):
                    counts = stats.queries, stats.hits, stats.preempted_queries, stats.preempted_hits
                    lookups.update(dict(zip(names, counts, strict=True)))
            for output in result.outputs:
                name, noted = output.request_id, served[int(output.request_id)]
                if not noted:
                    noted["cached_tokens"] = output.prefill_stats.num_local_cached_tokens
                    if setup.cpu_blocks:
                        noted["cpu_cached_tokens"] = output.prefill_stats.num_external_cached_tokens
                    noted["admit_step"] = worker.first_steps[name]
                    noted.update(first_token_step=worker.step_read, first_token_ms=worker.now_ms)
                if output.finish_reason is not None:
                    request = unfinished.pop(name)
                    assert request.num_output_tokens == rows[int(name)]["output_length"]
                    noted.update(finish_step=worker.step_read, finish_ms=worker.now_ms)
                    noted["preemptions"] = request.num_preemptions
    return served, dict(lookups)


def make_request(index, row, setup, engine, worker):
    name = f"{index:08}"  # the priority queue breaks ties by comparing names as text
    tokens = (np.array(row["hash_ids"])[:, None] * ID_TOKENS + np.arange(ID_TOKENS)).ravel().tolist()
    if setup.stop_tokens:
        worker.tokens_to_stop[name] = row["output_length"]
        sampling = SamplingParams(max_tokens=row["output_length"] + 32, stop_token_ids=[stop_token(name)])
    else:
        sampling = SamplingParams(max_tokens=row["output_length"], ignore_eos=True)
    sampling.extra_args = row.get("vllm_xargs")
    return Request(
        request_id=name,
        prompt_token_ids=tokens[: row["input_length"]],
        sampling_params=sampling,
        pooling_params=None,
        arrival_time=row["timestamp"] / 1000,
        priority=row.get("priority", 0),
        block_hasher=engine.request_block_hasher,
    )


def _describe(setup, engine, worker):
    """The setup as vLLM holds it, and what it made of the model."""
    scheduler, pool = engine.scheduler, engine.scheduler.kv_cache_config
    names = (*_SAME_NAMES, "policy", "async_scheduling", "scheduler_reserve_full_isl")
    config = {name: getattr(scheduler.scheduler_config, name) for name in names} | {
        "step_ms": setup.step_ms,
        "batches_in_flight": engine.batch_queue_size,
        "ends_by_stop_token": setup.stop_tokens,
        "model": setup.model,
        "max_model_len": scheduler.max_model_len,
        "requested_block_size": setup.block_size,
        "block_size": scheduler.block_size,
        "usable_blocks": pool.num_blocks - 1,
        "bytes_per_block": worker.block_bytes,
        "prefix_cache_retention_interval": pool.prefix_cache_retention_interval,
        "groups": [
            {"kind": facts["kind"], "layers": len(group.layer_names), "sliding_window": facts["sliding_window"]}
            for group, facts in zip(pool.kv_cache_groups, engine.get_kv_cache_group_metadata(), strict=True)
        ],
    }
    if pool.has_mamba_layers:
        config["mamba"] = {"prefill_checkpoint": scheduler.mamba_has_prefill_checkpoint_blocks}
    if setup.speculation:
        config["speculative"] = {
            "method": setup.speculation.method,
            "num_speculative_tokens": scheduler.num_spec_tokens,
            "num_lookahead_tokens": scheduler.num_lookahead_tokens,
            "num_hash_lookahead_tokens": scheduler.num_hash_lookahead_tokens,
            "accepted": worker.accepted_drafts,
        }
    if setup.cpu_blocks:
        config["offload"] = engine.vllm_config.kv_transfer_config.kv_connector_extra_config | {
            "num_chunks": scheduler.connector.scheduler.manager._num_chunks,
            "transfer_steps": setup.transfer_steps,
        }
    return config
