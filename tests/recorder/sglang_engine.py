"""Runs requests through SGLang's own event loop, planner, allocator and prefix tree, with pages of one token."""

from array import array
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

from . import sglang_imports  # noqa: F401  It must come before SGLang.
from .goldens import ID_TOKENS

# isort: split
import torch
from sglang.srt import runtime_context
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.managers.scheduler_components.request_list import IndexedReqList, ListKind
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.mem_cache.allocator import TokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.kv.plan import TREE_TOKEN, TreeSlot
from sglang.srt.mem_cache.memory_pool import ReqToTokenPool
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

_FIRST_ANSWER_TOKEN = 900_000  # above any hash id, and below the million from which SGLang's tokens mean images

# The scheduler's constructor starts workers and opens sockets, so its attributes are set by hand.
_ZERO = """_prefill_decode_interval_remaining _sched_idled _war_barrier_enabled abort_on_priority_when_disabled
    enable_fpm enable_hicache_storage enable_hierarchical_cache enable_hisparse enable_lmcache enable_lora
    enable_priority_scheduling enable_unified_cache_external_linker enable_unified_memory is_hybrid_ssm is_hybrid_swa
    is_mixed_chunk prefill_decode_interval priority_scheduling_preemption_threshold processed_tokens_counter
    require_mlp_sync schedule_low_priority_values_first"""
_NONE = """_pending_chunked_abort_req decode_offload_manager disagg_prefill_bootstrap_queue
    disagg_prefill_transfer_queue dllm_config draft_worker dynamic_chunk_sizer hisparse_coordinator
    kv_weight_version_tracker max_queued_requests metrics_collector model_worker scheduler_stage_metrics
    scripted_scheduler_hook"""
_INERT = """beam_coordinator deferred_responses gc_controller grammar_manager invariant_checker kv_events_publisher
    load_inquirer load_publisher output_streamer profiler_manager request_receiver sampling_params_pool"""
_INITIALIZED = """running_status pause_state schedule_planner prefill_delayer priority_preemption
    new_token_ratio_tracker min_free_slots_delayer request_retirer batch_result_processor"""


@dataclass
class Setup:
    """The settings that can be recorded, under kvsim's names. The capacity is in blocks of one token."""

    capacity: str
    mode: str = "serving"
    block_size: int = 1
    policy: str = "lru"
    step_ms: int = 20
    scheduling_policy: str = "fcfs"
    max_num_batched_tokens: int = 8192
    max_num_seqs: int = 64
    schedule_conservativeness: float = 1.0
    async_scheduling: bool = True

    def __post_init__(self):
        self.tokens = int(self.capacity.removesuffix("blocks"))
        if (self.mode, self.block_size) != ("serving", 1):
            raise ValueError("the recorder runs SGLang only in serving mode, and with block_size=1")


def record(rows, setup):
    """Returns a golden's `config`, `totals` and `per_request`."""
    arguments = {
        "schedule_policy": setup.scheduling_policy,
        "chunked_prefill_size": setup.max_num_batched_tokens,
        "max_running_requests": setup.max_num_seqs,
        "schedule_conservativeness": setup.schedule_conservativeness,
    }
    with runtime_context.get_context().override_server_args(
        device="cpu",
        attention_backend="torch_native",
        page_size=1,
        radix_eviction_policy=setup.policy,
        pp_max_micro_batch_size=setup.max_num_seqs,
        disable_overlap_schedule=not setup.async_scheduling,
        **arguments,
    ):
        server, overlaps = _Server(rows, setup), runtime_context.get_schedule().launches_before_result
        (server.event_loop_overlap if overlaps else server.event_loop_normal)()
    columns = {name: [request[name] for request in server.served] for name in server.served[0]}
    totals = {name: sum(columns[name]) for name in ("cached_tokens", "preemptions")}
    totals |= {"requests": len(rows), "steps": server.steps, "end_ms": max(columns["finish_ms"])}
    config = {"policy": setup.policy, "block_size": 1, "usable_blocks": setup.tokens, "step_ms": setup.step_ms}
    return {"config": config | arguments | {"overlap": overlaps}, "totals": totals, "per_request": columns}


class _Inert(SimpleNamespace):
    """A part that only reports or checks. Its methods do nothing, and return 0."""

    def __getattr__(self, name):
        return _nothing


def _nothing(*args, **keywords):
    return 0


def _same_batch(batch, **keywords):
    return batch


class _Server(Scheduler):
    _record_step_counters = maybe_sleep_on_idle = publish_load_snapshot = _nothing

    def __init__(self, rows, setup):
        self.rows, self.setup, self.arrivals = rows, setup, deque(enumerate(rows))
        self.served, self.unfinished = [{} for _ in rows], set()
        self.now_ms = self.busy_until_ms = self.steps = 0

        for names, value in ((_ZERO, 0), (_NONE, None), (_INERT, _Inert())):
            vars(self).update(dict.fromkeys(names.split(), value))
        for name in ("page_size", "schedule_policy", "chunked_prefill_size", "max_prefill_tokens"):
            setattr(self, name, getattr(runtime_context.get_schedule(), name))
        self.device, self.is_generation, self.max_running_requests = "cpu", True, setup.max_num_seqs
        self.spec_algorithm = SpeculativeAlgorithm.from_string(None)
        self.metrics_reporter = _Inert(enable_metrics=False, forward_ct_decode=0, num_generated_tokens=0)
        self.ngram_embedding_manager = _Inert(prepare_for_forward=_same_batch)
        self.dp_attn_adapter = _Inert(
            maybe_convert_decode_to_extend=_same_batch, maybe_prepare_mlp_sync_batch=_same_batch
        )
        self.tp_worker = SimpleNamespace(model_runner=SimpleNamespace(attn_backend=None, prefill_aware_swa=False))
        self.model_config = SimpleNamespace(
            is_encoder_decoder=False, think_end_ids=None, self_opened_think_start_ids=None
        )
        self.model_config.vocab_size = self.model_config.token_id_vocab_size = 2**31
        self.chunked_reqs = IndexedReqList(ListKind.CHUNKED)
        self._build_cache()
        for part in _INITIALIZED.split():
            getattr(self, f"init_{part}")()

    def _build_cache(self):
        longest = max(row["input_length"] + row["output_length"] for row in self.rows)
        self.req_to_token_pool = ReqToTokenPool(self.max_running_requests, longest + 4, "cpu", False)
        self.token_to_kv_pool_allocator = TokenToKVPoolAllocator(
            size=self.setup.tokens, dtype=torch.float16, device="cpu", kvcache=None, need_sort=False
        )
        parameters = CacheInitParams(
            disable=False,
            page_size=1,
            eviction_policy=self.setup.policy,
            req_to_token_pool=self.req_to_token_pool,
            token_to_kv_pool_allocator=self.token_to_kv_pool_allocator,
            tree_slots=(TreeSlot(component="FULL", family=TREE_TOKEN),),
        )
        self.tree_cache = UnifiedRadixCache(parameters)

    def is_fully_idle(self, **keywords):
        return not (self.unfinished or self.last_batch)

    def ingest_requests(self):
        if self.is_fully_idle():
            self.on_idle()
            self.gracefully_exit = not self.arrivals
            if self.arrivals:
                self.now_ms = max(self.now_ms, self.arrivals[0][1]["timestamp"])
        while self.arrivals and self.arrivals[0][1]["timestamp"] <= self.now_ms:
            index, row = self.arrivals.popleft()
            tokens = array("q", (row["hash_ids"][place // ID_TOKENS] for place in range(row["input_length"])))
            sampling = SamplingParams(max_new_tokens=row["output_length"])
            sampling.normalize(None)
            self.unfinished.add(str(index))
            self._add_request_to_queue(Req(str(index), "", tokens, sampling))

    def run_batch(self, batch):
        result = GenerationBatchResult(
            forward_launch=self._on_step_launch(batch),
            logits_output=LogitsProcessorOutput(next_token_logits=None),
            next_token_ids=torch.tensor([_FIRST_ANSWER_TOKEN + int(request.rid) for request in batch.reqs]),
        )
        for request in batch.reqs:
            self.served[int(request.rid)].setdefault("admit_step", self.steps)
        self.busy_until_ms = max(self.busy_until_ms, self.now_ms) + self.setup.step_ms
        result.step, result.end_ms = self.steps, self.busy_until_ms
        self.steps += 1
        return result

    def process_batch_result(self, batch, result):
        self.now_ms = max(self.now_ms, result.end_ms)
        super().process_batch_result(batch, result)
        for request in batch.reqs:
            noted = self.served[int(request.rid)]
            if request.output_ids and "first_token_ms" not in noted:
                noted.update(first_token_step=result.step, first_token_ms=self.now_ms)
            if request.finished() and request.rid in self.unfinished:
                assert len(request.output_ids) == self.rows[int(request.rid)]["output_length"]
                self.unfinished.remove(request.rid)
                noted.update(finish_step=result.step, finish_ms=self.now_ms)
                noted.update(cached_tokens=request.cached_tokens, preemptions=request.retraction_count)
