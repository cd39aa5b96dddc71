"""What each command's `--help` opens with, and the words that stand for the flags' values."""

from dataclasses import dataclass

from kvsim_base.options import Option
from kvsim_base.units import capacity


@dataclass(frozen=True)
class Guide:
    examples: tuple[str, ...] = ()
    """Each is what follows `kvsim COMMAND`."""
    common: str = "policy capacity model gpu tp replicas server slo limit format report"
    """The flags to show first, if the command has too many to show all. Those that it lacks are skipped."""


GUIDES = {
    "compare": Guide(
        ("trace.jsonl --policy lru,arc --capacity 20GiB,40GiB", "trace.jsonl --replicas 4,8 --slo ttft_p99_ms=2000"),
        "policy capacity model gpu tp replicas router cpu_capacity load slo server format report",
    ),
    "curve": Guide(
        ("trace.jsonl --policy lru,belady --target 0.9",),
        "target points policy capacity model block_size replicas limit format report",
    ),
    "plan": Guide(
        ("trace.jsonl --slo ttft_p99_ms=2000,tpot_mean_ms=50", "trace.jsonl --slo ttft_p99_ms=2000 --tp 1,2,4"),
        "slo price max_replicas speedup server model gpu tp router cpu_capacity policy format report",
    ),
    "explain": Guide(
        ("trace.jsonl --capacity 20GiB", "trace.jsonl --request 120"),
        "request policy capacity model replicas router cpu_capacity server tokenizer limit format",
    ),
    "tune": Guide(
        ("trace.jsonl --policy 'flop-efficiency:alpha=0..8'",),
        "policy metric trials fit_share capacity server model mode limit format",
    ),
    "check": Guide(("base.json --max-drop 0.5 --max-rise ttft_p99_ms=10%", "base.json --update")),
    "validate": Guide(
        ("result.json --server serve.sh", "result.json --server serve.sh --fit host.json"),
        "server fit host model gpu tp capacity replicas format report",
    ),
    "deploy": Guide(("--policy learned", "--policy lru-k:k=3 --server serve.sh")),
    "break-even": Guide(("--model llama-3.1-70b --tp 4",)),
    "model": Guide(("llama-3.1-70b --gpu h200 --tp 2",)),
    "inspect": Guide(("trace.jsonl",), "trace_format columns time_unit tokenizer skip_bad_rows model format"),
    "convert": Guide(
        ("trace.jsonl --out trace.parquet",), "out trace_format columns time_unit tokenizer skip_bad_rows"
    ),
    "generate": Guide(("agent --requests 5000 --out trace.parquet",)),
    "fetch": Guide(("mooncake-conversation",)),
    "calibrate": Guide(("--quick --out profile.json",)),
    "list": Guide(("policies",)),
}
_FLAGS_BY_PLACEHOLDER = {
    "FILE": "config report requests_out save_baseline markdown junit fit out",
    "FOLDER": "plots",
    "NAME": "policy cpu_policy router scheduling_policy model gpu host engine kv_dtype tokenizer trace_format device "
    "by hints metric",
    "ADDRESS": "dask mirror",
    "LINE": "server",
    "SHARE": "target load warmup fit_share watermark state_fraction gpu_memory_utilization",
    "SIZE": "cpu_capacity",
    "N": "max_model_len prefix_cache_retention_interval",
    "METRIC=X": "slo",
    "NAME=X": "price",
    "LIMIT": "max_drop max_rise",
    "PAIRS": "columns token_eviction speculative",
}


def placeholder(option: Option) -> str:
    """Returns the word for a flag's value. Unless the table has one, the flag's unit or its parser decides."""
    if option.placeholder == "NAME":  # it takes one of a few words, whatever its namesake in another command takes
        return option.placeholder
    for word, names in _FLAGS_BY_PLACEHOLDER.items():
        if option.name in names.split():
            return word
    if option.name.endswith("_per_s"):
        return option.placeholder
    by_unit = {"ms": "MS", "s": "SECONDS"}.get(option.name.rpartition("_")[2])
    return by_unit or ("SIZE" if option.parse is capacity else option.placeholder)
