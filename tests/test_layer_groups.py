"""Window, chunked and recurrent layers as vLLM's groups in one pool: on paper, and on seeded random setups."""

import json
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings

import kvsim
import oracle
from helpers import hits, random_rows, random_scheduler, row, run, seeds, trace_of
from kvsim.fleet.routers import ROUTERS
from kvsim_policies import POLICIES
from test_properties import ShortRunsStay, Shredder
from test_scheduling import MostCachedFirst, ShortestFirst

pytestmark = pytest.mark.one_build

LAYER_TYPES = {"F": "full_attention", "W": "sliding_attention", "C": "chunked_attention", "M": "mamba"}
WINDOW_MODELS, STATE_MODELS, CHUNKED_MODELS = ["WF", "WWF", "FW"], ["MF", "MMF", "FM", "MWF"], ["CF", "CCF"]
TOKEN_BYTES, STATE_BYTES = 32, 112  # of one layer of a tiny model


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    """Writes the config.json of a model with a letter for each layer. Each layer is a group of its own."""
    folder = tmp_path_factory.mktemp("models")

    def write(layers, span_tokens):
        config = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 8}
        config |= {"num_hidden_layers": len(layers), "layer_types": [LAYER_TYPES[letter] for letter in layers]}
        if "W" in layers:
            config["sliding_window"] = span_tokens
        if "C" in layers:
            config |= {"attention_chunk_size": span_tokens, "no_rope_layers": [int(kind == "C") for kind in layers]}
        if "M" in layers:
            config |= {"mamba_expand": 1, "mamba_d_state": 6, "mamba_d_conv": 2}
        path = folder / f"{layers}-{span_tokens}.json"
        path.write_text(json.dumps(config))
        return str(path)

    return write


def random_groups(rng, layers, tiny_model):
    """A model's settings, the tokens of its window or chunk, and those of its block."""
    asked = rng.choice([2, 4, 6, 8])
    size = asked * math.ceil(STATE_BYTES / TOKEN_BYTES / asked) if "M" in layers else asked
    span = 24 if "C" in layers else rng.choice([2, 5, 8, 9, 20])
    setup = {
        "model": tiny_model(layers, span),
        "block_size": asked,
        "prefix_cache_retention_interval": rng.choice([0, 0, "all", size * rng.randint(1, 4)]),
    }
    if "M" in layers:
        setup["prefill_checkpoint"] = rng.random() < 0.6
    return setup, span, size


def conversations(seed):
    """Turns that extend one another, often by a whole number of ids, so that states are superseded."""
    rng, rows = random.Random(seed), []
    latest = [[] for _ in range(3)]
    for index in range(40):
        speaker = rng.randrange(3)
        if len(latest[speaker]) > 8:
            latest[speaker] = latest[speaker][: rng.randrange(6)]
        ids = latest[speaker] = [*latest[speaker], index]
        rows.append(row(ids, 8 * len(ids) - rng.choice([0, 0, 0, 3]), out=rng.choice([1, 1, 3, 12]), at=50 * index))
    return rows


def oracle_case(seed, layers, tiny_model):
    """Rows, a pool that vLLM would start with, the settings, and a function that runs the oracle on them."""
    rng = random.Random(f"groups {seed}")
    rows = rng.choice([random_rows, random_rows, conversations])(seed)
    setup, window, size = random_groups(rng, layers, tiny_model)
    setup |= random_scheduler(seed) | {"step_ms": 10}
    longest = max(r["input_length"] + r["output_length"] for r in rows) + 3
    in_flight = setup["async_scheduling_depth"] * setup["max_num_batched_tokens"]
    least = {"F": longest / size, "W": min(window + in_flight, longest) / size + 1}
    least["M"] = 1 + 2 * setup["async_scheduling_depth"]  # with less, a request may preempt itself for ever
    blocks = int(sum(math.ceil(least[letter]) for letter in layers) * rng.choice([1, 1, 1.5, 3]))
    makers = {"F": oracle.Full, "W": lambda: oracle.Window(window), "M": oracle.Mamba}

    def expect(rows, config):
        return oracle.EngineWithGroups(rows, blocks, size, 8, config, [makers[letter]() for letter in layers]).run()

    return rows, blocks, setup, expect


@pytest.mark.parametrize("layers", WINDOW_MODELS + STATE_MODELS)
@settings(max_examples=8)
@given(seed=seeds)
def test_serving_equals_the_oracle(tiny_model, layers, seed):
    rows, blocks, setup, expect = oracle_case(seed, layers, tiny_model)
    expected = expect(rows, setup)
    _, requests = run(trace_of(rows, 8), "lru", blocks, **setup)
    assert {key: requests[key] for key in expected} == expected


@pytest.mark.parametrize("layers", WINDOW_MODELS + STATE_MODELS)
@settings(max_examples=6)
@given(seed=seeds)
def test_sequential_equals_the_oracle(tiny_model, layers, seed):
    rows, blocks, setup, expect = oracle_case(seed, layers, tiny_model)
    setup |= {"async_scheduling": False, "long_prefill_token_threshold": 0}
    one_at_a_time = [r | {"timestamp": 10_000 * index, "output_length": 1} for index, r in enumerate(rows)]
    assert hits(trace_of(rows, 8), "lru", blocks, **setup) == expect(one_at_a_time, setup)["hit_tokens"]


def random_world(seed, layers, tiny_model):
    """Any policy, order and fleet, in a pool that may be too small for some requests."""
    rng = random.Random(f"world {seed}")
    rows = [r | {"priority": rng.randrange(3)} for r in rng.choice([random_rows, conversations])(seed)]
    setup, _, size = random_groups(rng, layers, tiny_model)
    orders = [{"scheduling_policy": order} for order in ("fcfs", "priority", ShortestFirst, MostCachedFirst)]
    policies = [name for name in POLICIES if name != "marconi"]
    setup |= {
        "policy": rng.choice(["lru", "lru", *policies, ShortRunsStay, Shredder]),
        "blocks": rng.randint(30, 130) * len(layers) // size,
        "step_ms": rng.choice([None, 10, 10]),
        "speculative": rng.choice([None, None, None, "tokens=2:accepted=1", "method=ngram:tokens=3:rate=0.6"]),
        "replicas": rng.choice([1, 1, 1, 3]),
        "router": rng.choice(list(ROUTERS)),
        **rng.choice([{"cache_aware_admission_window": 3}, *orders]),
        **random_scheduler(seed),
    }
    return trace_of(rows, 8, answers_recur=rng.random() < 0.4), setup, size


@pytest.mark.parametrize("layers", WINDOW_MODELS + STATE_MODELS + CHUNKED_MODELS)
@settings(max_examples=8)
@given(seed=seeds)
def test_jumping_equals_stepping_and_no_run_stalls(tiny_model, layers, seed):
    trace, setup, size = random_world(seed, layers, tiny_model)
    summary, requests = run(trace, **setup)  # it ends by checking that each pool has all its blocks back
    assert (summary, requests) == run(trace, decode_jump=False, **setup)

    is_served = np.array(requests["finish_ms"]) >= 0
    with_every_block = len(layers) * np.ceil((trace.prompt_tokens + trace.output_tokens + 3) / size + 1)
    assert is_served[with_every_block <= setup["blocks"]].all()


def test_a_request_that_preempts_itself_for_ever_is_given_up(tiny_model):
    """Its 10 blocks of attention and one state fit, but four chunks in flight need a state each, and none is kept."""
    setup = {"model": tiny_model("MF", 8), "block_size": 8, "max_num_batched_tokens": 8, "async_scheduling_depth": 4}
    trace = trace_of([row(list(range(10)), 80), row([99], 8, at=1)], 8)
    _, requests = run(trace, "none", 12, step_ms=10, prefill_checkpoint=False, **setup)
    assert requests["unservable"] == [True, False]


def test_a_jump_ends_where_a_chunk_makes_room_for_a_waiting_request(tiny_model):
    """The first request lets go of 12 blocks at its 24th token, long before it finishes."""
    trace = trace_of([row([1], out=12), row([2], tokens=12, at=20)])
    setup = {"model": tiny_model("CF", 24), "block_size": 2, "blocks": 28, "step_ms": 10, "max_num_batched_tokens": 16}
    _, requests = run(trace, async_scheduling=False, **setup)
    assert requests["admit_ms"] == [0, 90]


@pytest.mark.parametrize("layers", ["WF", "MF"])
@pytest.mark.parametrize("mode", ["sequential", "serving"])
@pytest.mark.parametrize(("interval", "expected"), [(0, [0, 0, 32, 32]), (16, [0, 32, 32, 32])])
def test_a_shared_system_prompt_hits_from_the_third_request(tiny_model, layers, mode, interval, expected):
    """The second request shows where prompts part. An interval keeps that boundary from the start."""
    trace = trace_of([row([1, 2, 10 + index, 20 + index], at=1000 * index) for index in range(4)])
    setup = {"model": tiny_model(layers, 8), "block_size": 4, "max_num_batched_tokens": 16, "mode": mode}
    assert run(trace, prefix_cache_retention_interval=interval, **setup)[1]["hit_tokens"] == expected


@pytest.mark.parametrize(
    ("model", "block_size", "block_mib", "groups"),
    [
        ("gpt-oss-120b", 64, 2.25, "1 x sliding window of 128 tokens (18 layers), 1 x full attention (18 layers)"),
        ("gemma-3-27b", 64, 5, "(9 layers), 2 x sliding window of 1,024 tokens (8 layers), 1 x full attention (10"),
        ("qwen3-next-80b", 576, 13.5, "3 x recurrent (12 layers), 1 x full attention (12 layers)"),
        ("nemotron-h-8b", 1088, 17, "6 x recurrent (4 layers), 1 x full attention (4 layers)"),
    ],
)
def test_blocks_and_groups_are_those_of_vllm(model, block_size, block_mib, groups):
    trace = trace_of([row(range(100), at=0), row(range(100), at=9000)])
    comparison = kvsim.compare(trace, "lru", f"{400 * block_mib}MiB", model=model, block_size=64, step_ms=10)
    assert comparison.to_dict()["results"][0]["capacity_blocks"] == 400
    assert comparison.requests["hit_tokens"].tolist() == [0, 1599 // block_size * block_size]
    assert groups in " ".join(comparison.notes)


def test_belady_keeps_ahead_where_requests_pass_blocks_by_for_want_of_a_window():
    setup = {"model": "gpt-oss-120b", "tp": 4, "block_size": 64, "mode": "sequential", "jobs": 1}
    lru, belady = kvsim.compare(kvsim.generate("agent", requests=300), "lru,belady", "3GiB", **setup).summary.hit_rate
    assert belady > lru + 0.05
