"""Layer groups with lower tiers: cases worked out on paper, and properties over random setups."""

import json
import random

import pytest
from hypothesis import example, given, settings

import kvsim
from helpers import random_rows, random_scheduler, row, run, seeds, trace_of
from kvsim.fleet.routers import ROUTERS
from kvsim_policies import POLICIES
from test_tiers import paper  # noqa: F401

ANY_POLICY = [name for name in POLICIES if name != "marconi"]
NO_TIERS = {"cpu_capacity": None, "disk_capacity": None}
BLOCK_BYTES = 4 * 2 * 2 * 32 * 2  # 4 tokens of one layer
A, FLUSH = row([1, 2], 17), row(range(20, 25), 65)
SHAPE = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 64, "vocab_size": 100}
WINDOWS = SHAPE | {"model_type": "gemma3_text", "num_key_value_heads": 2, "head_dim": 32, "sliding_window": 9}
MAMBA = {"mamba_num_heads": 2, "mamba_head_dim": 8, "ssm_state_size": 4, "n_groups": 1, "conv_kernel": 2}
CONFIGS = {
    "window": WINDOWS | {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]},
    "windows": WINDOWS | {"num_hidden_layers": 3, "layer_types": ["sliding_attention"] * 2 + ["full_attention"]},
    "only-window": WINDOWS | {"num_hidden_layers": 1, "layer_types": ["sliding_attention"]},
    "chunked": SHAPE
    | {"model_type": "llama4_text", "num_key_value_heads": 2, "head_dim": 32, "attention_chunk_size": 16}
    | {"num_hidden_layers": 2, "no_rope_layers": [1, 0], "moe_layers": [], "intermediate_size_mlp": 64}
    | {"num_local_experts": 1, "num_experts_per_tok": 1},
    "state": SHAPE
    | MAMBA
    | {"model_type": "nemotron_h", "num_key_value_heads": 2, "head_dim": 32}
    | {"num_hidden_layers": 3, "hybrid_override_pattern": "MM*"},
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, config in CONFIGS.items():
        (folder / f"{name}.json").write_text(json.dumps(config))
    return {name: str(folder / f"{name}.json") for name in CONFIGS}


def random_world(seed, models):
    rng = random.Random(seed)
    rows, closed_loop = random_rows(seed), rng.random() < 0.3
    for index, r in enumerate(rows):
        r |= {"session_id": index % 7, "priority": rng.randrange(3)}
        r |= {"timestamp": None, "delay": rng.choice([0, 15])} if closed_loop and index >= 7 else {}
    setup = {
        "model": models[rng.choice(list(CONFIGS))],
        "policy": rng.choice(["lru", rng.choice(ANY_POLICY)]),
        "blocks": rng.randint(35, 100),  # some requests may never fit
        "block_size": 4,
        "prefix_cache_retention_interval": rng.choice([0, 0, 16, "all"]),
        "cpu_capacity": f"{rng.choice([3, 12, 60, 900, 900])}blocks",
        "disk_capacity": rng.choice([None, None, "900blocks"]),
        "cpu_write": rng.choice(["through", "through", "back"]),
        "cpu_policy": rng.choice(["lru", *ANY_POLICY, "ttl:seconds=0.05"]),
        "cpu_shared": rng.random() < 0.5,
        "replicas": rng.choice([1, 1, 3]),
        "router": rng.choice(list(ROUTERS)),
    }
    serving = random_scheduler(seed) | {
        "step_ms": rng.choice([None, 0.01, 0.01, 10]),  # at 0.01 a copy lasts many steps
        "speedup": rng.choice([1, 1000]),
        "recompute_if_sooner": rng.random() < 0.2,
        "scheduling_policy": rng.choice(["fcfs", "fcfs", "priority"]),
        "speculative": rng.choice([None, None, None, "method=eagle:tokens=2:rate=0.6", "method=ngram:tokens=3:rate=1"]),
    }
    return trace_of(rows, 8, answers_recur=rng.random() < 0.3), setup, serving


@settings(max_examples=30)
@given(seed=seeds)
@example(seed=161)  # a window is evicted as it slides away, and written back
def test_jumping_equals_stepping_and_all_is_served(models, seed):
    trace, setup, serving = random_world(seed, models)
    summary, requests = run(trace, **setup | serving)  # it ends by checking that each pool has all its blocks back
    assert (summary, requests) == run(trace, decode_jump=False, **setup | serving)
    untiered = run(trace, **setup | serving | NO_TIERS)[1]
    assert [ms < 0 for ms in requests["finish_ms"]] == [ms < 0 for ms in untiered["finish_ms"]]


def test_a_window_is_stored_at_the_prompts_end_and_loaded_with_all_full_attention(models):
    """A window of 9 tokens spans 2 blocks of 4. A's 17 tokens leave 4 + 2 blocks, and the flush's 65 leave 16 + 2."""
    setup = {"model": models["window"], "block_size": 4, "mode": "sequential", "cpu_capacity": "99blocks"}
    summary, requests = run(trace_of([A, FLUSH, A]), blocks=34, **setup)
    assert (requests["hit_tokens"], requests["cpu_hit_tokens"]) == ([0, 0, 16], [0, 0, 16])
    assert (summary["swap_out_bytes"], summary["swap_in_bytes"]) == (24 * BLOCK_BYTES, 6 * BLOCK_BYTES)


def test_only_what_the_gpu_lacks_is_loaded(models):
    """With 4 more blocks the GPU keeps A's full attention, which it evicts after A's window."""
    setup = {"model": models["window"], "block_size": 4, "mode": "sequential", "cpu_capacity": "99blocks"}
    for write in "through", "back":
        summary, requests = run(trace_of([A, FLUSH, A]), blocks=38, cpu_write=write, **setup)
        assert (requests["cpu_hit_tokens"], summary["swap_in_bytes"]) == ([0, 0, 16], 2 * BLOCK_BYTES)


def test_a_state_comes_back_from_disk(models):
    """The flush takes 17 blocks, and 2 in each of 2 state groups. Of A, that leaves 2 blocks of full attention."""
    setup = {"model": models["state"], "block_size": 4, "mode": "sequential", "disk_capacity": "99blocks"}
    summary, requests = run(trace_of([A, FLUSH, A]), blocks=23, **setup)
    assert requests["disk_hit_tokens"] == [0, 0, 16]
    assert summary["disk_read_bytes"] == summary["swap_in_bytes"] == (2 + 2) * BLOCK_BYTES


def test_a_shared_prefix_in_the_tier_hits_from_its_third_request(models):
    """The second finds full attention there and no window, so it keeps one at that junction."""
    rows = [row([1, 2, 3]), FLUSH, row([1, 4, 5]), row(range(30, 35), 65), row([1, 6, 7])]
    setup = {"model": models["window"], "block_size": 4, "mode": "sequential", "cpu_capacity": "99blocks"}
    assert run(trace_of(rows), blocks=34, **setup)[1]["cpu_hit_tokens"] == [0, 0, 0, 0, 16]


def test_a_load_takes_the_time_of_its_bytes_at_default_settings(models, paper):  # noqa: F811
    """A copy takes 1 ms, and 2 ms for each 2 MiB. A step takes 10 ms."""
    trace = trace_of([A, FLUSH | {"timestamp": 100}, A | {"timestamp": 200}])
    setup = {"model": models["window"], "block_size": 4, "gpu": paper["gpu"], "step_ms": 10, "cpu_capacity": "99blocks"}
    _, requests = run(trace, blocks=34, **setup)
    assert requests["first_token_ms"][2] == pytest.approx(200 + 1 + 2 * 6 * BLOCK_BYTES / (2 << 20) + 10, abs=1e-5)
    assert "layer groups are modelled" in str(kvsim.compare(trace, "lru", "34blocks", **setup).notes)
    sooner = run(trace, blocks=34, recompute_if_sooner=True, **setup | {"step_ms": 0.5})[1]
    assert (requests["cpu_hit_tokens"][2], sooner["cpu_hit_tokens"][2]) == (16, 0)


def test_the_break_even_counts_one_window(models, paper):  # noqa: F811
    longest = kvsim.break_even(model=models["window"], block_size=4, gpu=paper["gpu"])["results"][-1]
    loaded_bytes = (longest["prefix_tokens"] // 4 + 2) * BLOCK_BYTES
    assert longest["cpu_load_ms"] == pytest.approx(1 + 2 * loaded_bytes / (2 << 20))


@settings(max_examples=20)
@given(seed=seeds)
def test_a_tier_that_keeps_nothing_changes_no_hit(models, seed):
    trace, setup, _ = random_world(seed, models)
    setup |= {"mode": "sequential", "max_num_batched_tokens": 24}
    hit_tokens = run(trace, **setup | {"cpu_policy": "none"})[1]["hit_tokens"]
    assert hit_tokens == run(trace, **setup | NO_TIERS)[1]["hit_tokens"]


@settings(max_examples=25)
@given(seed=seeds)
def test_an_endless_tier_hits_as_an_endless_gpu_does(models, seed):
    """Every window is kept, so junctions play no part."""
    trace, setup, _ = random_world(seed, models)
    model = models[random.Random(seed).choice(["window", "windows", "only-window", "chunked"])]
    setup = {"model": model, "block_size": 4, "mode": "sequential", "prefix_cache_retention_interval": "all"}
    tiered = run(trace, blocks=90, cpu_capacity="unlimited", **setup)[1]["hit_tokens"]
    assert tiered == run(trace, **setup)[1]["hit_tokens"]
