"""The flags of SGLang's server, as of SGLang 1.0."""

from kvsim.server_lines import common
from kvsim.server_lines.launch import Dialect, Flag, Launch, Rule, sets, switches, unmodelled
from kvsim_base.options import integer, lower_case, number, switch
from kvsim_base.units import abbreviated_count

_POLICIES = "lru", "lfu", "fifo", "mru", "filo", "slru", "tlru"
_DP_CONSERVATIVENESS = 0.3  # SGLang scales its --schedule-conservativeness by this under data-parallel attention


def _policy(launch: Launch, flag: Flag) -> None:
    if (name := flag.read(lower_case)) in _POLICIES:
        launch.settings["policy"] = name
    elif name == "kvsim":
        launch.ask_for_policy("policy", "KVSIM_POLICY")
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
        tokens = flag.read(lambda value: integer(1)(abbreviated_count(value)))
        launch.set("max_num_batched_tokens", flag, _for_one_rank(launch, flag, tokens))


def _running_requests(launch: Launch, flag: Flag) -> None:
    launch.set("max_num_seqs", flag, _for_one_rank(launch, flag, flag.read(integer(1))))


def _for_one_rank(launch: Launch, flag: Flag, limit: int) -> int:
    return max(limit // int(launch.one("dp", flag)), 1)


def _conservativeness(launch: Launch, flag: Flag) -> None:
    scale = _DP_CONSERVATIVENESS if launch.one("dp", flag) > 1 else 1
    launch.set("schedule_conservativeness", flag, flag.read(number(0)) * scale)


def _replicas(launch: Launch, flag: Flag) -> None:
    """The count is kept even where the user's --replicas wins, since --enable-dp-attention reads it."""
    launch.settings["replicas"] = [flag.read(integer(1, 4096))]
    common.spread(launch, flag, "replicas", flag.read(integer(1)))


def _dp_attention(launch: Launch, flag: Flag) -> None:
    """With this switch, --dp-size counts ranks and no longer replicas."""
    if flag.read(switch) and isinstance(counts := launch.settings.pop("replicas", None), list):
        _split_replica(launch, flag, counts[0])


def _attention_ranks(launch: Launch, flag: Flag) -> None:
    _split_replica(launch, flag, flag.read(integer(1)))


def _split_replica(launch: Launch, flag: Flag, ranks: int) -> None:
    """SGLang's --tp-size counts the GPUs of all ranks together, and kvsim's --tp those of one rank."""
    if ranks == 1:
        return
    if "tp" not in launch.given:
        if (gpus := launch.one("tp", flag)) % ranks:
            raise flag.error(f"cannot divide a --tp-size of {gpus} among {ranks} ranks; make it a multiple of {ranks}")
        launch.set("tp", flag, gpus // ranks)
    common.spread(launch, flag, "dp", ranks)
    launch.set("schedule_conservativeness", flag, _DP_CONSERVATIVENESS)


_RULES = {
    "--model-path --model": common.MODEL,
    "--tp-size --tensor-parallel-size --tp": sets("tp"),
    "--dp-size --data-parallel-size --dp": Rule(_replicas),
    "--enable-dp-attention": Rule(_dp_attention, values=0),
    "--attn-dp-size --attention-data-parallel-size": Rule(_attention_ranks),
    "--kv-cache-dtype": common.KV_DTYPE,
    "--context-length": sets("max_model_len"),
    "--page-size": sets("block_size"),
    "--mem-fraction-static": sets("gpu_memory_utilization"),
    "--max-total-tokens": sets("capacity", lambda value: f"{integer(1)(abbreviated_count(value))}tokens"),
    "--radix-eviction-policy": Rule(_policy, "policy"),
    "--radix-eviction-policy-config": Rule(_policy_options, "policy"),
    "--chunked-prefill-size": Rule(_chunk_size, "max_num_batched_tokens"),
    "--max-running-requests": Rule(_running_requests, "max_num_seqs"),
    "--schedule-policy": Rule(_order, "scheduling_policy"),
    "--schedule-conservativeness": Rule(_conservativeness, "schedule_conservativeness"),
    "--disable-overlap-schedule": switches("async_scheduling", on=False, off=True),
    "--disable-radix-cache": unmodelled("SGLang without its cache", values=0),
    "--pp-size --pipeline-parallel-size --pp": common.PIPELINE_PARALLEL,
    "--dcp-size --decode-context-parallel-size": common.CONTEXT_PARALLEL,
    "--attn-cp-size --attention-context-parallel-size": common.CONTEXT_PARALLEL,
    "--ep-size --expert-parallel-size --ep": sets("expert_parallel", lambda size: integer(1)(size) > 1),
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
    "--disaggregation-mode": unmodelled(
        "one group of a disaggregated fleet alone (see --prefill-replicas)", unless="null"
    ),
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
    harmless=f"{common.HARMLESS} --random-seed --log-level --log-level-http --log-requests --log-requests-level "
    "--enable-metrics --enable-cache-report --watchdog-timeout",
)
