"""The flags of SGLang's server, as of SGLang 1.0."""

from kvsim.server_lines import common
from kvsim.server_lines.launch import Dialect, Flag, Launch, Rule, sets, switches, unmodelled
from kvsim_base.options import integer, lower_case, switch
from kvsim_base.units import abbreviated_count

_POLICIES = "lru", "lfu", "fifo", "mru", "filo", "slru", "tlru"


def _policy(launch: Launch, flag: Flag) -> None:
    if (name := flag.read(lower_case)) in _POLICIES:
        launch.settings["policy"] = name
    else:
        launch.warn(flag, "this policy, and evicts by LRU")


def _policy_options(launch: Launch, flag: Flag) -> None:
    options = [f"{key}={flag.read(integer(0), value)}" for key, value in flag.table().items()]
    launch.set("policy", flag, ":".join([str(launch.settings["policy"]), *options]))


def _order(launch: Launch, flag: Flag) -> None:
    if (name := flag.read(lower_case)) in ("fcfs", "lpm"):
        launch.set("scheduling_policy", flag, name)
    else:
        launch.warn(flag, "this order, only fcfs and lpm")


def _chunk_size(launch: Launch, flag: Flag) -> None:
    if str(flag.value) == "-1":
        launch.warn(flag, "prefill without chunks")
    else:
        launch.set("max_num_batched_tokens", flag, abbreviated_count(flag.value))


def _dp_attention(launch: Launch, flag: Flag) -> None:
    """Its ranks divide the GPUs of one replica among them, so they are no further replicas."""
    if flag.read(switch):
        launch.settings.pop("replicas", None)
        launch.notes = [note for note in launch.notes if common.AS_REPLICAS not in note.text]
        launch.warn(flag, "data-parallel attention, and simulates one replica")


_RULES = {
    "--model-path --model": common.MODEL,
    "--tp-size --tensor-parallel-size --tp": sets("tp"),
    "--dp-size --data-parallel-size --dp": common.DATA_PARALLEL,
    "--enable-dp-attention": Rule(_dp_attention, values=0),
    "--kv-cache-dtype": common.KV_DTYPE,
    "--context-length": sets("max_model_len"),
    "--page-size": sets("block_size"),
    "--mem-fraction-static": sets("gpu_memory_utilization"),
    "--max-total-tokens": sets("capacity", lambda value: f"{integer(1)(abbreviated_count(value))}tokens"),
    "--radix-eviction-policy": Rule(_policy, "policy"),
    "--radix-eviction-policy-config": Rule(_policy_options, "policy"),
    "--chunked-prefill-size": Rule(_chunk_size, "max_num_batched_tokens"),
    "--max-running-requests": sets("max_num_seqs"),
    "--schedule-policy": Rule(_order, "scheduling_policy"),
    "--schedule-conservativeness": sets("schedule_conservativeness"),
    "--disable-overlap-schedule": switches("async_scheduling", on=False, off=True),
    "--disable-radix-cache": unmodelled("SGLang without its cache", values=0),
    "--pp-size --pipeline-parallel-size --pp": common.PIPELINE_PARALLEL,
    "--dcp-size --decode-context-parallel-size": common.CONTEXT_PARALLEL,
    "--attn-cp-size --attention-context-parallel-size": common.CONTEXT_PARALLEL,
    "--attn-dp-size --attention-data-parallel-size": unmodelled("data-parallel attention", unless="1"),
    "--ep-size --expert-parallel-size --ep": unmodelled("expert parallelism", unless="1"),
    "--quantization": common.QUANTIZATION,
    "--trust-remote-code": common.IDLE_SWITCH,
    "--dtype": common.DTYPE,
    "--json-model-override-args": common.CONFIG_OVERRIDES,
    "--cpu-offload-gb": common.WEIGHT_OFFLOAD,
    "--disable-cuda-graph": common.EAGER,
    "--enable-lora": common.LORA,
    "--lora-paths": common.LORA,
    "--max-queued-requests": common.QUEUE_LIMIT,
    "--speculative-algorithm": unmodelled("speculative decoding under SGLang", unless="none"),
    "--enable-hierarchical-cache --enable-hicache": unmodelled("SGLang's lower tiers", values=0),
    "--enable-lmcache": unmodelled("SGLang's lower tiers", values=0),
    "--enable-flexkv": unmodelled("SGLang's lower tiers", values=0),
    "--disaggregation-mode": unmodelled("prefill and decode on separate servers", unless="null"),
    "--enable-mixed-chunk": unmodelled("steps of SGLang that mix prefill and decode", values=0),
    "--enable-priority-scheduling": unmodelled("SGLang's priorities and their preemption", values=0),
    "--enable-prefill-delayer": unmodelled("delayed prefills", values=0),
    "--max-prefill-tokens": unmodelled("a second token budget"),
    "--prefill-max-requests": unmodelled("a limit on the prefills of a step"),
    "--retraction-policy": unmodelled("another order of retraction", unless="length"),
}
SGLANG = Dialect(
    title="SGLang",
    start=r"sglang serve|sglang\.launch_server",
    defaults={"engine": "sglang", "mode": "serving", "policy": "lru", "block_size": 1},
    rules=_RULES,
)
