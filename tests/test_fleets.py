"""Routers, closed loops, and seeded random fleets with every kind of tier."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvsim
from helpers import random_rows, random_scheduler, row, run, seeds, trace_of
from kvsim.fleet.routers import ROUTERS
from kvsim_policies import POLICIES

pytestmark = pytest.mark.one_build

ANY_POLICY = [name for name in POLICIES if name != "marconi"]


@given(seed=seeds, replicas=st.integers(2, 4), policy=st.sampled_from(["lru", "lfu", "fifo"]), tiers=st.booleans())
@pytest.mark.parametrize("mode", ["serving", "sequential"])
def test_round_robin_equals_separate_runs(mode, seed, replicas, policy, tiers):
    trace = trace_of(random_rows(seed), 8)
    setup = {"block_size": 4, "mode": mode, "cpu_capacity": "40blocks" if tiers else None, **random_scheduler(seed)}
    _, fleet = run(trace, policy, 30, replicas=replicas, **setup)
    for index in range(replicas):
        _, alone = run(trace.take(np.arange(index, len(trace), replicas)), policy, 30, **setup)
        for column in {"hit_tokens", "cpu_hit_tokens", "finish_ms", "preemptions"} & set(alone):
            assert fleet[column][index::replicas] == alone[column]


def routed(rows, router, **setup):
    return run(trace_of(rows), replicas=3, router=router, step_ms=10, **setup)[1]["replica"]


def test_least_loaded():
    rows = [row([1], out=99), row([2]), row([3], out=99), row([4], at=50, out=99), row([5], at=50)]
    assert routed(rows, "least-loaded") == [0, 1, 2, 1, 0]


@pytest.mark.parametrize("mode", ["serving", "sequential"])
def test_sticky(mode):
    named = [row([1], session_id=name) for name in "abbac"]
    assert routed(named, "sticky", mode=mode) == [0, 1, 1, 0, 2]
    unnamed = [row(ids) for ids in ([1, 2], [1, 3], [1, 3, 4], [1, 2, 5])]
    assert routed(unnamed, "sticky:prefix_tokens=32", mode=mode) == [0, 1, 1, 0]


def test_cache_aware_weighs_hits_against_load():
    rows = [row([1, 2, 3]), row([4, 5, 6], out=99), row([4, 5, 7], at=50)]
    assert routed(rows, "cache-aware:load_tokens=31") == [0, 1, 1]
    assert routed(rows, "cache-aware:load_tokens=33") == [0, 1, 2]


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [("request.prompt_tokens > 16", "[1, 1]"), ("7", "must return a replica's index"), ("1 / 0", "line 3, in route")],
)
def test_a_users_router(kvsim_cli, tmp_path, answer, outcome):
    (tmp_path / "my.py").write_text(
        f"import kvsim\nclass Mine(kvsim.Router):\n  def route(self, request, _): return {answer}"
    )
    result = kvsim.compare(trace_of([row([1]), row([1, 2])]), "lru", replicas=2, router="my.py:Mine,round-robin")
    mine, built_in = result.to_dict()["results"]
    assert outcome in str(mine.get("error", mine.get("replica_requests")))
    assert built_in["replica_requests"] == [1, 1]


@pytest.mark.parametrize(("step_ms", "arrivals_ms"), [(10, [0, 40, 30 + 25, 65]), (1, [0, 40, 3 + 25, 29])])
def test_a_delayed_turn_waits_for_the_last_to_finish(step_ms, arrivals_ms):
    turns = [row([1], out=3), row([1, 2], at=None, delay=25), row([1, 2, 3], at=None, delay=0)]
    trace = trace_of([*(turn | {"session_id": "s"} for turn in turns), row([9], at=40)])
    _, requests = run(trace, step_ms=step_ms, async_scheduling=False)
    assert [requests["arrival_ms"][index] for index in (0, 3, 1, 2)] == arrivals_ms


def test_a_turn_follows_an_unservable_one():
    trace = trace_of([row(range(9), session_id="s"), row([1], at=None, delay=5, session_id="s")])
    assert run(trace, blocks=4, step_ms=10)[1]["finish_ms"] == [-1, 15]


@given(seed=seeds, write=st.sampled_from(["through", "back"]), tier=st.sampled_from(["cpu_capacity", "disk_capacity"]))
def test_an_unlimited_tier_reaches_the_ceiling(seed, write, tier):
    trace = trace_of(random_rows(seed), 8, answers_recur=seed % 2 == 0)
    summary, _ = run(trace, blocks=28, block_size=4, mode="sequential", cpu_write=write, **{tier: "unlimited"})
    assert summary["hit_rate"] == summary["ceiling_hit_rate"]


def random_world(seed):
    rng = random.Random(seed)
    rows, closed_loop = random_rows(seed, 50), rng.random() < 0.3
    for index, r in enumerate(rows):
        r["session_id"] = index % 7
        r |= {"timestamp": None, "delay": rng.choice([0, 15])} if closed_loop and index >= 7 else {}
    setup = {
        "policy": rng.choice(["lru", *ANY_POLICY]),
        "blocks": rng.randint(15, 40),
        "block_size": 4,
        "step_ms": rng.choice([None, 0.01, 0.01, 10]),  # at 0.01 a copy lasts many steps
        "speedup": rng.choice([1, 1000]),
        "cpu_capacity": f"{rng.choice([0, 1, 12, 60, 500])}blocks",
        "disk_capacity": f"{rng.choice([0, 0, 2, 200])}blocks",
        "disk_gb_per_s": rng.choice([0.001, 6]),
        "cpu_policy": rng.choice(ANY_POLICY),
        "cpu_write": rng.choice(["through", "back"]),
        "cpu_shared": rng.random() < 0.5,
        "preemption": rng.choice(["recompute", "swap"]),
        "swap_space": f"{rng.choice([3, 99])}blocks",
        "recompute_if_sooner": rng.random() < 0.2,
        "replicas": rng.choice([1, 1, 3]),
        "router": rng.choice(list(ROUTERS)),
    }
    return trace_of(rows, 8, answers_recur=rng.random() < 0.3), setup | random_scheduler(seed)


@settings(max_examples=150)
@given(seed=seeds)
def test_jumping_equals_stepping_and_a_run_repeats(seed):
    trace, setup = random_world(seed)
    assert run(trace, **setup) == run(trace, decode_jump=False, **setup) == run(trace, **setup)


@settings(max_examples=150)
@given(seed=seeds)
def test_all_is_served_and_conserved(seed):
    trace, setup = random_world(seed)
    summary, requests = run(trace, **setup)  # it ends by checking that each pool has all its blocks back

    fits = -(-(trace.prompt_tokens + trace.output_tokens - 1) // 4) <= setup["blocks"]
    assert np.array_equal(np.array(requests["finish_ms"]) > requests["arrival_ms"], fits)
    if "cpu_hit_tokens" in summary:
        token_bytes = 128 << 10
        hit_bytes = (summary["cpu_hit_tokens"] + summary["disk_hit_tokens"]) * token_bytes
        assert (
            hit_bytes
            <= summary["swap_in_bytes"]
            <= hit_bytes + (summary["resumed_hit_tokens"] + 3 * summary["swaps"]) * token_bytes
        )
        assert summary["disk_hit_tokens"] * token_bytes <= summary["disk_read_bytes"]
        assert summary["cpu_hit_tokens"] == 0 or summary["swap_out_bytes"] + summary["disk_read_bytes"] > 0
        assert summary["disk_hit_tokens"] == 0 or summary["disk_write_bytes"] > 0
        assert all(0 <= summary[key] <= 1 for key in summary if key.endswith("link_use"))
