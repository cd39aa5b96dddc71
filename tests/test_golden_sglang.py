"""Request by request against results recorded from the real SGLang."""

import json

import pytest

import kvsim
from helpers import DATA, GOLDEN, needs_data, public_trace, run


def check(path, trace):
    golden = json.loads(path.read_text())
    config, size = golden["config"], golden["config"]["block_size"]
    scale = size if config["policy"] == "tlru" else 1  # SGLang was driven with one token for each block
    policy = config["policy"] + "".join(f":{key}={n * scale}" for key, n in (config["policy_config"] or {}).items())
    settings = {"engine": "sglang", "block_size": size, "limit": golden["trace"]["first_n_requests"]}
    summary, requests = run(trace, policy, config["usable_blocks"], **settings)
    assert requests["hit_tokens"] == golden["per_request"]["hit_tokens"]
    assert summary["evicted_blocks"] == golden["totals"]["evicted_blocks"]


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("sglang/*.json")), ids=lambda path: path.stem)
def test_edge_trace(path):
    check(path, kvsim.load_trace(GOLDEN / "edge_trace.jsonl"))


@needs_data
@pytest.mark.one_build
@pytest.mark.parametrize(
    "path", [p for p in sorted(DATA.glob("golden/sglang/*.json")) if "edge" not in p.name], ids=lambda path: path.stem
)
def test_public_trace(path):
    check(path, public_trace(json.loads(path.read_text())["trace"]["file"] + ".gz"))


def check_scheduler(path, trace):
    golden = json.loads(path.read_text())
    config, expected = golden["config"], golden["per_request"]
    summary, requests = run(
        trace,
        config["policy"],
        config["usable_blocks"],
        engine="sglang",
        mode="serving",
        limit=golden["trace"]["first_n_requests"],
        block_size=config["block_size"],
        step_ms=config["step_ms"],
        scheduling_policy=config["schedule_policy"],
        max_num_batched_tokens=config["chunked_prefill_size"],
        max_num_seqs=config["max_running_requests"],
        schedule_conservativeness=config["schedule_conservativeness"],
        async_scheduling=config["overlap"],
    )
    assert requests["hit_tokens"] == expected["cached_tokens"]
    for column in ("first_token_ms", "finish_ms", "preemptions"):
        assert requests[column] == expected[column]
    assert summary["steps"] == golden["totals"]["steps"]


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("sglang2/*.json")), ids=lambda path: path.stem)
def test_scheduler(path):
    name = json.loads(path.read_text())["trace"]["file"]
    file = next(folder / name for folder in (path.parent, GOLDEN) if (folder / name).exists())
    check_scheduler(path, kvsim.load_trace(file, trace_block_size=512))


@needs_data
@pytest.mark.parametrize(
    "path", [p for p in sorted(DATA.glob("golden/sglang2/*.json")) if "edge" not in p.name], ids=lambda path: path.stem
)
def test_scheduler_on_a_public_trace(path):
    check_scheduler(path, public_trace(json.loads(path.read_text())["trace"]["file"] + ".gz"))
