"""Request by request against results recorded from the real vLLM."""

import json

import pytest

import kvsim
from helpers import DATA, GOLDEN, hits, needs_data, public_trace, run

SCHEDULER = ("max_num_batched_tokens", "max_num_seqs", "watermark", "long_prefill_token_threshold", "step_ms")


def check(path, trace):
    golden = json.loads(path.read_text())
    config, expected = golden["config"], golden["per_request"]
    settings = {"block_size": config["block_size"], "limit": golden["trace"]["first_n_requests"]}
    if golden["mode"] == "sequential":
        assert hits(trace, "lru", config["usable_blocks"], **settings) == expected["hit_tokens"]
        return
    settings |= {name: config[name] for name in SCHEDULER} | {"reserve_full_isl": config["scheduler_reserve_full_isl"]}
    summary, requests = run(trace, "lru", config["usable_blocks"], **settings)
    assert requests["hit_tokens"] == expected["cached_tokens"]
    for column in ("first_token_ms", "finish_ms", "preemptions"):
        assert requests[column] == expected[column]
    totals = [golden["totals"][key] for key in ("steps", "peak_used_blocks", "peak_running", "readmission_hits")]
    assert [summary[key] for key in ("steps", "peak_blocks", "peak_running", "resumed_hit_tokens")] == totals


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("vllm/*.json")), ids=lambda path: path.stem)
def test_edge_trace(path):
    check(path, kvsim.load_trace(GOLDEN / "edge_trace.jsonl"))


@needs_data
@pytest.mark.parametrize(
    "path", [p for p in sorted(DATA.glob("golden/vllm/*.json")) if "edge" not in p.name], ids=lambda path: path.stem
)
def test_public_trace(path):
    check(path, public_trace(json.loads(path.read_text())["trace"]["file"] + ".gz"))
