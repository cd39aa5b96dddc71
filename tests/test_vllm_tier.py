"""vLLM's CPU tier in the profile's time, against the oracle, and in setups that vLLM itself does not have."""

import random

import numpy as np
import pytest
from hypothesis import given, settings

import kvsim
import oracle
from helpers import random_rows, random_scheduler, row, run, seeds, trace_of
from kvsim.fleet.routers import ROUTERS
from kvsim_policies import POLICIES
from test_tiers import BLOCK_BYTES, FLUSH, A, B, paper  # noqa: F401

pytestmark = pytest.mark.one_build

ANY_POLICY = [name for name in POLICIES if name != "marconi"]


@pytest.fixture
def tier(paper):  # noqa: F811
    """A step takes 10 ms, and a copy 1 ms + 2 ms a block."""
    return paper | {"tier_rules": "vllm", "cpu_capacity": "99blocks"}


def test_a_load_includes_the_last_token_and_an_idle_replica_wakes_for_it(tier):
    summary, requests = run(trace_of([row(A), row(FLUSH, at=100), row(A, at=200)]), blocks=10, **tier)
    assert requests["first_token_ms"][2] == 200 + (1 + 4 * 2) + 10
    assert (summary["gpu_hit_tokens"], summary["cpu_hit_tokens"], summary["disk_hit_tokens"]) == (0, 64, 0)
    assert (summary["swap_out_bytes"], summary["swap_in_bytes"]) == (14 * BLOCK_BYTES, 4 * BLOCK_BYTES)
    assert (summary["swap_in_link_use"], summary["swaps"]) == (pytest.approx(9 / 219), 0)


def test_two_loads_queue_and_an_arrival_runs_meanwhile(tier):
    rows = [row(A), row(B), row(FLUSH, at=100), row(A, at=200), row(B, at=200), row([9], at=203)]
    _, requests = run(trace_of(rows), blocks=10, **tier | {"step_ms": 0.5})
    assert requests["first_token_ms"][3:] == [209.5, 209 + (1 + 3 * 2) + 0.5, 203.5]


@pytest.mark.parametrize(("blocks", "first_token_ms"), [(4, 19 + 10), (7, 10 + 10)])
def test_a_step_waits_for_a_store_only_if_it_takes_its_blocks(tier, blocks, first_token_ms):
    """The first request ends at 10 ms, and its store at 19."""
    _, requests = run(trace_of([row(A), row(B, at=10)]), blocks=blocks, **tier)
    assert (requests["admit_ms"][1], requests["first_token_ms"][1]) == (10, first_token_ms)


def test_a_request_waits_for_another_replicas_store(tier):
    _, requests = run(trace_of([row(A), row(A, at=12)]), replicas=2, cpu_shared=True, network_latency_ms=0, **tier)
    assert (requests["cpu_hit_tokens"], requests["first_token_ms"]) == ([0, 64], [10, 19 + 9 + 10])


def test_a_router_sees_the_tier(tier):
    rows = [row(B), row(A), row([1, *FLUSH[1:]], at=100), row([1, *range(40, 49)], at=150), row(A, at=300)]
    _, requests = run(trace_of(rows), blocks=10, replicas=2, router="cache-aware", **tier)
    assert (requests["replica"], requests["cpu_hit_tokens"][4]) == ([0, 1, 1, 1, 1], 48)


@pytest.mark.parametrize(("step_ms", "cpu_hit_tokens"), [(10, 48), (1, 0)])
def test_recomputing_where_that_is_sooner(tier, step_ms, cpu_hit_tokens):
    """The load takes 7 ms, and spares three steps."""
    trace = trace_of([row(A, 49), row(FLUSH, at=100), row(A, 49, at=300)])
    setup = tier | {"step_ms": step_ms, "max_num_batched_tokens": 16, "recompute_if_sooner": True}
    assert run(trace, blocks=10, **setup)[1]["cpu_hit_tokens"][2] == cpu_hit_tokens


def test_a_policy_hears_of_a_reuse_once():
    class Counting(kvsim.Policy):
        def on_hit(self, run):
            assert run.hits == 1

    trace = trace_of([row(A), row(FLUSH, at=1000), row(A, at=2000)])
    found = run(trace, blocks=10, cpu_capacity="14blocks", cpu_policy=Counting)[1]["cpu_hit_tokens"]
    assert found == [0, 0, 64]


def test_belady_keeps_what_returns():
    prompts = [A, FLUSH, range(40, 50), [*A, 9]]
    trace = trace_of([row(ids, at=1000 * index) for index, ids in enumerate(prompts)])
    setup = {"blocks": 10, "cpu_capacity": "14blocks", "cpu_chunk_blocks": 2}
    assert [run(trace, cpu_policy=name, **setup)[0]["cpu_hit_tokens"] for name in ("lru", "belady")] == [0, 64]


def test_other_setups_say_that_they_follow_the_modelled_rules(kvsim_cli):
    flags = "compare", "--policy", "lru", "--limit", 5, "--cpu-capacity", "1GiB"
    assert "modelled rules" not in kvsim_cli(*flags).err
    said = kvsim_cli(*flags, "--cpu-write", "back", "--cpu-chunk-blocks", 2).err
    assert ("modelled rules" in said, "--cpu-chunk-blocks has no effect" in said) == (True, True)


def test_a_tier_smaller_than_a_chunk_is_refused():
    with pytest.raises(kvsim.InputError, match="less than one chunk of 4 blocks"):
        kvsim.compare(policies="lru", limit=5, cpu_capacity="3blocks", cpu_chunk_blocks=4)


def random_tier(rng):
    return {
        "cpu_store_threshold": rng.choice([0, 0, 2]),
        "cpu_prompts_only": rng.random() < 0.5,
        "async_scheduling": rng.random() < 0.7,
        "async_scheduling_depth": rng.choice([2, 2, 3]),
        "stop_tokens": rng.random() < 0.5,
    }


@settings(max_examples=60)
@given(seed=seeds)
def test_it_equals_the_oracle(seed):
    """Its chunks are single blocks. The goldens have larger ones."""
    rng = random.Random(seed)
    rows, blocks, chunks = random_rows(seed), rng.randint(15, 40), rng.choice([3, 12, 40])
    config = random_scheduler(seed) | random_tier(rng) | {"step_ms": 10, "transfer_steps": rng.choice([0, 1, 4])}
    expected = oracle.EngineWithCpuTier(rows, oracle.POOLS["lru"](blocks), 4, 8, config, chunks).run()
    _, requests = run(trace_of(rows, 8), "lru", blocks, block_size=4, cpu_capacity=f"{chunks}blocks", **config)
    assert {key: requests[key] for key in expected} == expected


def random_world(seed):
    rng = random.Random(seed)
    rows, closed_loop = random_rows(seed, 50), rng.random() < 0.3
    for index, r in enumerate(rows):
        r |= {"session_id": index % 7, "priority": rng.randrange(3)}
        r |= {"timestamp": None, "delay": rng.choice([0, 15])} if closed_loop and index >= 7 else {}
    setup = {
        "policy": rng.choice(["lru", rng.choice(ANY_POLICY)]),
        "blocks": rng.randint(32, 50),  # the longest request fits, with its drafts
        "block_size": 4,
        "step_ms": rng.choice([None, 0.01, 0.01, 10]),  # at 0.01 a copy lasts many steps
        "transfer_steps": rng.choice([None, None, 0, 3]),
        "speedup": rng.choice([1, 1000]),
        "cpu_capacity": f"{rng.choice([3, 12, 60, 500])}blocks",
        "cpu_policy": rng.choice([*ANY_POLICY, "ttl:seconds=0.05"]),
        "cpu_chunk_blocks": rng.choice([1, 1, 2, 3]),
        "cpu_shared": rng.random() < 0.5,
        "recompute_if_sooner": rng.random() < 0.2,
        "replicas": rng.choice([1, 1, 3]),
        "router": rng.choice(list(ROUTERS)),
        "scheduling_policy": rng.choice(["fcfs", "fcfs", "priority"]),
        "speculative": rng.choice([None, None, None, "method=eagle:tokens=2:rate=0.6", "method=ngram:tokens=3:rate=1"]),
    }
    return trace_of(rows, 8, answers_recur=rng.random() < 0.3), setup | random_scheduler(seed) | random_tier(rng)


@settings(max_examples=80)
@given(seed=seeds)
def test_jumping_equals_stepping_and_all_is_served(seed):
    trace, setup = random_world(seed)
    summary, requests = run(trace, **setup)  # it ends by checking that each pool has all its blocks back
    assert (summary, requests) == run(trace, decode_jump=False, **setup)
    assert np.all(np.array(requests["finish_ms"]) > requests["arrival_ms"])
    least, most = summary["cpu_hit_tokens"], summary["cpu_hit_tokens"] + summary["resumed_hit_tokens"]
    assert least <= summary["swap_in_bytes"] // (128 << 10) <= most
