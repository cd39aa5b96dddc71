"""What a golden means in kvsim's terms. The tests use this too, so it imports no engine."""

import gzip
import json
import tempfile
from pathlib import Path

import kvsim

ID_TOKENS = 512  # what one of a row's hash ids stands for
CPU_POLICIES = {"lru": "lru", "arc": "vllm-arc"}  # vLLM's names, and kvsim's
TOTALS = {  # kvsim's names, and the goldens' totals that add up to each
    "steps": ["steps"],
    "peak_blocks": ["peak_used_blocks"],
    "peak_running": ["peak_running"],
    "resumed_hit_tokens": ["readmission_hits", "cpu_readmission_hits"],
}


def read_rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def as_jsonl(rows):
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)


def load(path):
    """A golden and its requests. The trace lies beside it, one folder up, or packed in ../../traces."""
    golden = json.loads(path.read_text())
    name, folder = golden["trace"]["file"], path.resolve().parent
    places = [folder / name, folder.parent / name, folder.parent.parent / "traces" / f"{name}.gz"]
    rows = read_rows(next(filter(Path.exists, places), places[0]))[: golden["trace"]["first_n_requests"]]
    for row, priority in zip(rows, golden["per_request"].get("priority", ()), strict=False):
        row["priority"] = priority
    return golden, rows


def settings_of(golden):
    """The keywords of `kvsim.compare` for the setup that a golden was recorded with, whatever the defaults are now."""
    config = golden["config"]
    settings = {
        "engine": golden["engine"],
        "mode": "sequential" if golden["mode"] == "sequential" else "serving",
        "capacity": f"{config['usable_blocks']}blocks",
        "block_size": config.get("requested_block_size") or config["block_size"],
    }
    if golden["engine"] == "sglang":
        return settings | _sglang_scheduler(config)
    settings |= {"policy": "lru"} | _layers(config)
    return settings if golden["mode"] == "sequential" else settings | _vllm_scheduler(config) | _cpu_tier(config)


def _layers(config):
    if len(config.get("groups", ())) < 2:
        return {}
    interval = config["prefix_cache_retention_interval"]
    settings = {name: config[name] for name in ("model", "max_model_len", "max_num_batched_tokens")}
    settings["block_size"] = config["requested_block_size"] or 64  # a Mamba model raises it
    settings["prefix_cache_retention_interval"] = "all" if interval is None else interval
    if "mamba" in config:
        settings["prefill_checkpoint"] = config["mamba"]["prefill_checkpoint"]
    return settings


def _vllm_scheduler(config):
    names = ["step_ms", "max_num_batched_tokens", "max_num_seqs", "watermark", "long_prefill_token_threshold"]
    settings = {"reserve_full_isl": config["scheduler_reserve_full_isl"], "scheduling_policy": config["policy"]}
    if config["async_scheduling"]:
        names.append("async_scheduling_depth")
        settings["stop_tokens"] = config.get("ends_by_stop_token", False)
    if config["cache_aware_admission_window"]:
        names += ["cache_aware_admission_window", "cache_aware_admission_threshold"]
    if "speculative" in config:
        template = "method={method}:tokens={num_speculative_tokens}:accepted={accepted}"
        settings["speculative"] = template.format(**config["speculative"])
    return settings | {name: config[name] for name in [*names, "async_scheduling"]}


def _cpu_tier(config):
    if not (tier := config.get("offload")):
        return {}
    return {
        "cpu_capacity": f"{tier['num_chunks'] * tier['blocks_per_chunk']}blocks",
        "cpu_policy": CPU_POLICIES[tier["eviction_policy"]],
        "cpu_chunk_blocks": tier["blocks_per_chunk"],
        "cpu_store_threshold": tier["store_threshold"],
        "cpu_prompts_only": tier["offload_prompt_only"],
        "transfer_steps": tier["transfer_steps"],
    }


def _sglang_scheduler(config):
    return {
        "policy": config["policy"],
        "step_ms": config["step_ms"],
        "scheduling_policy": config["schedule_policy"],
        "max_num_batched_tokens": config["chunked_prefill_size"],
        "max_num_seqs": config["max_running_requests"],
        "schedule_conservativeness": config["schedule_conservativeness"],
        "async_scheduling": config["overlap"],
    }


def differences(golden, rows):
    """Replays a golden in kvsim. Returns {request or "totals": {name: (the engine's, kvsim's)}} for what differs."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.jsonl")
        path.write_text(as_jsonl(rows))
        comparison = kvsim.compare(kvsim.load_trace(path, trace_block_size=ID_TOKENS), **settings_of(golden))
    (summary,) = comparison.to_dict()["results"]
    if "error" in summary:
        raise RuntimeError(summary["error"])
    found = {}
    for name, column in _columns(golden, rows[0]["timestamp"]).items():
        for request, pair in enumerate(zip(column, comparison.requests[name].tolist(), strict=True)):
            if pair[0] != pair[1]:
                found.setdefault(request, {})[name] = pair
    for name, parts in TOTALS.items():
        if parts[0] in golden["totals"]:
            total = sum(golden["totals"].get(part, 0) for part in parts)
            if total != summary[name]:
                found.setdefault("totals", {})[name] = total, summary[name]
    return found


def _columns(golden, first_arrival_ms):
    """A golden keeps the trace's clock and counts the GPU's hits apart. kvsim does neither."""
    recorded = golden["per_request"]
    if golden["mode"] == "sequential":
        return {"hit_tokens": recorded["hit_tokens"]}
    columns = {"hit_tokens": recorded["cached_tokens"], "preemptions": recorded["preemptions"]}
    if from_cpu := recorded.get("cpu_cached_tokens"):
        columns["cpu_hit_tokens"] = from_cpu
        columns["hit_tokens"] = [gpu + cpu for gpu, cpu in zip(columns["hit_tokens"], from_cpu, strict=True)]
    return columns | {
        name: [ms - first_arrival_ms for ms in recorded[name]] for name in ("first_token_ms", "finish_ms")
    }
