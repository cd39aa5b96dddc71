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
