"""The flags of `vllm serve`, as of vLLM 0.35."""

from kvsim.engines import ENGINES
from kvsim.server_lines import common
from kvsim.server_lines.launch import Dialect, Flag, Launch, Rule, sets, switches, unmodelled
from kvsim_base.notes import Note
from kvsim_base.options import choice, integer, number, text
from kvsim_base.units import GIB, abbreviated_count

_ASSUMED_ACCEPTANCE = 0.7
_DRAFT_METHODS = {"eagle3": "eagle3", "eagle": "eagle", "mtp": "mtp", "ngram": "ngram", "suffix": "ngram"}
_CPU_POLICIES = {"lru": "lru", "arc": "vllm-arc"}
_ADAPTERS = "kvsim.adapters."
_CPU_SPEC = "CPUOffloadingSpec"
_CPU_KEYS = {
    "blocks_per_chunk": "cpu_chunk_blocks",
    "store_threshold": "cpu_store_threshold",
    "offload_prompt_only": "cpu_prompts_only",
}


def _data_parallel(launch: Launch, flag: Flag) -> None:
    common.spread(launch, flag, "dp", flag.read(integer(1)))


def _blocks(launch: Launch, flag: Flag) -> None:
    launch.set("capacity", flag, f"{flag.read(integer(2)) - 1}blocks")  # vLLM keeps one as a placeholder


def _kv_bytes(launch: Launch, flag: Flag) -> None:
    bytes_a_gpu = flag.read(lambda value: integer(1, 10**15)(abbreviated_count(value)))
    launch.set("capacity", flag, f"{bytes_a_gpu * launch.one('tp', flag)}B")


def _performance_mode(launch: Launch, flag: Flag) -> None:
    if flag.read(text) != "throughput":
        launch.ignored.append(flag.name)
        return
    for name, limit in ENGINES["vllm"].batch_limits(launch.one("gpu", flag)).items():
        launch.settings.setdefault(name, 2 * limit)


def _speculation(launch: Launch, flag: Flag) -> None:
    config = flag.table()
    if config.get("num_speculative_tokens") is None:
        raise flag.error("has no num_speculative_tokens; add it, or give --speculative method=mtp:tokens=1:rate=0.7")
    tokens = flag.read(integer(1, 64), config["num_speculative_tokens"])
    named = str(config.get("method") or config.get("model")).lower()
    method = next((ours for theirs, ours in _DRAFT_METHODS.items() if theirs in named), None)
    if method is None:
        launch.notes.append(Note("The server's drafter is simulated as an EAGLE head, the nearest that kvsim has."))
    wanted = f"method={method or 'eagle'}:tokens={tokens}:rate="
    launch.set("speculative", flag, f"{wanted}{_ASSUMED_ACCEPTANCE}")
    launch.notes.append(
        Note(
            f"A launch line does not say how often drafts are accepted, so a rate of {_ASSUMED_ACCEPTANCE} is assumed. "
            f"Set your own with --speculative {wanted}RATE."
        )
    )
    _ignore_keys(launch, flag, set(config) - {"num_speculative_tokens", "method", "model"})


def _scheduler(launch: Launch, flag: Flag) -> None:
    if str(flag.value).startswith(_ADAPTERS):
        launch.ask_for_policy("policy", "KVSIM_POLICY")
    else:
        launch.warn(flag, "another scheduler")


def _connector(launch: Launch, flag: Flag) -> None:
    config = flag.table()
    extra = Flag(flag.name, config.get("kv_connector_extra_config") or {}, flag.place).table()
    if config.get("kv_connector") != "OffloadingConnector" or extra.pop("spec_name", _CPU_SPEC) != _CPU_SPEC:
        launch.warn(
            flag, "this connector, only OffloadingConnector to host memory (see --cpu-capacity and --prefill-replicas)"
        )
        return
    if (size := extra.pop("cpu_bytes_to_use", None)) is not None:
        launch.set("cpu_capacity", flag, f"{int(flag.read(number(0), size))}B")
    elif "cpu_capacity" not in launch.given:
        launch.notes.append(Note(f"The server's {flag.name} has no cpu_bytes_to_use, so it sets no --cpu-capacity."))
    if (policy := extra.pop("eviction_policy", "lru")) in list(_CPU_POLICIES):
        launch.settings["cpu_policy"] = _CPU_POLICIES[policy]
    elif str(extra.pop("cache_policy_module_path", "")).startswith(_ADAPTERS):
        launch.ask_for_policy("cpu_policy", "KVSIM_CPU_POLICY")
    elif "cpu_policy" not in launch.given:
        launch.warn(Flag("eviction_policy", policy, flag.place), "that policy (see --cpu-policy)")
    if (tokens := extra.pop("block_size", None)) is not None:
        blocks, rest = divmod(flag.read(integer(1), tokens), launch.one("block_size", flag))
        if rest:
            raise flag.error("has a block_size that is no multiple of --block-size; change one of them")
        extra["blocks_per_chunk"] = blocks
    for key, name in _CPU_KEYS.items():
        if (value := extra.pop(key, None)) is not None:
            launch.set(name, flag, value)
    _ignore_keys(launch, flag, set(extra))


def _offloading_size(launch: Launch, flag: Flag) -> None:
    launch.set("cpu_capacity", flag, f"{int(flag.read(number(0)) * GIB)}B")


def _offloading_backend(launch: Launch, flag: Flag) -> None:
    if flag.read(choice("native", "lmcache")) == "lmcache":
        launch.settings.pop("cpu_capacity", None)
        launch.warn(flag, "LMCache, so there is no CPU tier (see --cpu-capacity)")


def _ignore_keys(launch: Launch, flag: Flag, keys: set[str]) -> None:
    launch.ignored += [f"{flag.name}.{key}" for key in sorted(keys)]


_RULES = {
    "--model": common.MODEL,
    "--hf-config-path": common.MODEL,
    "--tensor-parallel-size -tp": sets("tp"),
    "--data-parallel-size -dp": Rule(_data_parallel, "dp"),
    "--kv-cache-dtype": common.KV_DTYPE,
    "--max-model-len": sets("max_model_len"),
    "--block-size": sets("block_size"),
    "--gpu-memory-utilization --device-memory-utilization": sets("gpu_memory_utilization"),
    "--kv-cache-memory-bytes": Rule(_kv_bytes, "capacity"),
    "--num-gpu-blocks-override": Rule(_blocks, "capacity"),
    "--enable-prefix-caching": switches("policy", on="lru", off="none"),
    "--disable-hybrid-kv-cache-manager": switches("hybrid_kv_cache_manager", on=False, off=True),
    "--prefix-cache-retention-interval": sets("prefix_cache_retention_interval"),
    "--max-num-batched-tokens": sets("max_num_batched_tokens", abbreviated_count),
    "--max-num-seqs": sets("max_num_seqs"),
    "--performance-mode": Rule(_performance_mode),
    "--watermark": sets("watermark"),
    "--long-prefill-token-threshold": sets("long_prefill_token_threshold"),
    "--scheduler-reserve-full-isl": switches("reserve_full_isl"),
    "--async-scheduling": switches("async_scheduling"),
    "--async-scheduling-depth": sets("async_scheduling_depth"),
    "--scheduling-policy": sets("scheduling_policy", choice("fcfs", "priority")),
    "--cache-aware-admission-window": sets("cache_aware_admission_window"),
    "--cache-aware-admission-threshold": sets("cache_aware_admission_threshold"),
    "--speculative-config -sc": Rule(_speculation, "speculative"),
    "--kv-transfer-config": Rule(_connector),
    "--kv-offloading-size": Rule(_offloading_size, "cpu_capacity"),
    "--kv-offloading-backend": Rule(_offloading_backend),
    "--pipeline-parallel-size -pp": common.PIPELINE_PARALLEL,
    "--decode-context-parallel-size -dcp": common.CONTEXT_PARALLEL,
    "--prefill-context-parallel-size -pcp": common.CONTEXT_PARALLEL,
    "--enable-expert-parallel -ep": switches("expert_parallel"),
    "--max-cudagraph-capture-size": sets("max_cudagraph_capture_size"),
    "--quantization -q": common.QUANTIZATION,
    "--trust-remote-code": common.IDLE_SWITCH,
    "--dtype": common.DTYPE,
    "--hf-overrides": common.CONFIG_OVERRIDES,
    "--rope-scaling": common.CONFIG_OVERRIDES,
    "--cpu-offload-gb": common.WEIGHT_OFFLOAD,
    "--enforce-eager": common.EAGER,
    "--enable-lora": common.LORA,
    "--max-num-queued-reqs": common.QUEUE_LIMIT,
    "--max-num-queued-tokens": common.QUEUE_LIMIT,
    "--enable-chunked-prefill": unmodelled("prefill without chunks", unless="true", values=0),
    "--scheduler-cls": Rule(_scheduler),
    "--max-num-scheduled-tokens": unmodelled("a second token budget"),
    "--max-num-active-seqs": unmodelled("a second limit on running requests"),
    "--max-num-inflight-kv-loads": unmodelled("a limit on loads"),
    "--max-async-kv-loads-per-step": unmodelled("a limit on loads"),
    "--prefill-schedule-interval": unmodelled("steps that admit no prefill", unless="1"),
    "--long-prefill-token-threshold-adaptive": unmodelled("an adaptive chunk length", values=0),
    "--prefix-match-unit": unmodelled("hits that end inside a block"),
    "--kv-cache-dtype-skip-layers": unmodelled("KV types that differ by layer", values=None),
    "--mamba-block-size": unmodelled("a block size for recurrent states"),
    "--mamba-cache-dtype": unmodelled("a type for recurrent states beside the model's own", unless="auto"),
    "--mamba-ssm-cache-dtype": unmodelled("a type for recurrent states beside the model's own", unless="auto"),
}
VLLM = Dialect(
    title="vLLM",
    start=r"vllm serve|vllm\.entrypoints\.(cli\.main serve|[\w.]*api_server)|run .*/vllm-openai\S*( vllm)?( serve)?",
    defaults={"engine": "vllm", "policy": "lru", "block_size": 64},
    rules=_RULES,
    harmless=f"{common.HARMLESS} --uds --root-path --allowed-origins --allowed-methods --allowed-headers "
    "--allow-credentials --hf-token --seed --enable-auto-tool-choice --enable-prompt-tokens-details "
    "--enable-request-id-headers --uvicorn-log-level --max-log-len --enable-log-* --no-enable-log-* --disable-log-* "
    "--disable-uvicorn-access-log --disable-fastapi-docs VLLM_API_KEY VLLM_PORT VLLM_HOST_IP VLLM_LOGGING_* "
    "VLLM_CACHE_ROOT VLLM_NO_USAGE_STATS VLLM_DO_NOT_TRACK",
    shorthands={
        "--spec-method": "--speculative-config.method",
        "--spec-model": "--speculative-config.model",
        "--spec-tokens": "--speculative-config.num_speculative_tokens",
        "--speculative-model": "--speculative-config.model",
        "--num-speculative-tokens": "--speculative-config.num_speculative_tokens",
    },
)
