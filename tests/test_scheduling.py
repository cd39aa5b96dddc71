"""Async scheduling, queue orders and speculation: worked out on paper, and on seeded random setups."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings

import kvsim
from helpers import random_rows, random_scheduler, row, run, seeds, trace_of
from kvsim.costs.step import Batch
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from kvsim_policies import POLICIES


class ShortestFirst(kvsim.QueueOrder):
    def rank(self, request):
        return request.prompt_tokens


class MostCachedFirst(kvsim.QueueOrder):
    """Reads both the cache and the clock."""

    window = 4

    def rank(self, request):
        return -request.cached_tokens - 100 * request.waited_s - 1000 * request.was_preempted


@pytest.mark.parametrize(("is_async", "depth", "first_token_ms"), [(False, 2, 30), (True, 2, 40), (True, 3, 50)])
def test_a_newcomer_waits_for_the_steps_that_are_planned(is_async, depth, first_token_ms):
    trace = trace_of([row([1], out=99), row([2], at=15)])
    _, requests = run(trace, step_ms=10, async_scheduling=is_async, async_scheduling_depth=depth)
    assert requests["first_token_ms"] == [10, first_token_ms]


@pytest.mark.parametrize(("stop_tokens", "steps"), [(False, 3), (True, 4)])
def test_a_stop_token_wastes_the_step_that_was_planned_ahead(stop_tokens, steps):
    summary, requests = run(trace_of([row([1], out=3)]), step_ms=10, stop_tokens=stop_tokens)
    assert (summary["steps"], requests["finish_ms"]) == (steps, [30])


@pytest.mark.parametrize(
    ("gpu", "limits"), [("h100", (1024, 8192)), ("a100", (256, 2048)), ("l40s", (256, 2048)), ("b200", (1024, 16384))]
)
def test_the_batch_limits_are_those_of_vllm_serve(gpu, limits):
    config = kvsim.compare(trace_of([row([1])]), "lru", gpu=gpu).to_dict()["config"]
    assert (config["max_num_seqs"], config["max_num_batched_tokens"], config["async_scheduling"]) == (*limits, True)


def test_a_baseline_over_gpus_keeps_the_limits_of_each(tmp_path):
    kvsim.compare(policies="lru", gpu="a100,h100", limit=50).save_baseline(tmp_path / "b.json")
    rows = json.loads((tmp_path / "b.json").read_text())["results"]
    assert [(r["gpu"], r["max_num_seqs"]) for r in rows] == [("a100", 256), ("h100", 1024)]
    assert [r["status"] for r in kvsim.check(tmp_path / "b.json").to_dict()["results"]] == ["same", "same"]


@pytest.mark.parametrize(
    ("order", "admitted"), [("fcfs", [0, 1, 2]), ("priority", [2, 0, 1]), (ShortestFirst, [1, 2, 0])]
)
def test_queue_orders(order, admitted):
    trace = trace_of([row([1, 2, 3]), row([4], priority=1), row([5, 6], priority=-1)])
    _, requests = run(trace, step_ms=10, max_num_seqs=1, scheduling_policy=order)
    assert np.argsort(requests["admit_ms"]).tolist() == admitted


@pytest.mark.parametrize(("rank", "cause"), [("None", "must return one number"), ("1 / 0", "line 3, in rank")])
def test_a_broken_order_is_blamed(kvsim_cli, tmp_path, rank, cause):
    (tmp_path / "my.py").write_text(f"import kvsim\nclass Mine(kvsim.QueueOrder):\n  def rank(self, r): return {rank}")
    done = kvsim_cli("compare", "--policy", "lru", "--limit", 9, "--scheduling-policy", "my.py:Mine")
    assert (done.code, "--scheduling-policy my.py:Mine failed" in done.err, cause in done.err) == (2, True, True)


def test_priority_without_priorities_is_pointed_out():
    assert "has no `priority`" in " ".join(kvsim.compare(policies="lru", limit=9, scheduling_policy="priority").notes)


def test_a_fixed_count_of_drafts_is_accepted():
    """One token comes of the prefill, and three of each later step."""
    _, requests = run(trace_of([row([1], out=10)]), step_ms=10, speculative="tokens=4:accepted=2")
    assert requests["finish_ms"] == [40]


def test_a_rate_gives_the_expected_tokens_a_step_and_every_policy_the_same_draws():
    trace = trace_of([row([index], out=500, at=9000 * index) for index in range(20)])
    setup = {"step_ms": 10, "speculative": "tokens=3:rate=0.7", "async_scheduling": False}
    summary, requests = run(trace, **setup)
    assert 20 * 499 / (summary["steps"] - 20) == pytest.approx(1 + 0.7 + 0.7**2 + 0.7**3, rel=0.03)
    assert run(trace, "none", **setup)[1]["finish_ms"] == requests["finish_ms"]
    assert run(trace, seed=1, **setup)[1]["finish_ms"] != requests["finish_ms"]


def test_a_verifying_step_is_priced_as_one_batch():
    trace = trace_of([row(range(200 * index, 200 * index + 125), out=200) for index in range(64)])
    plain, verifying = (
        run(trace, max_num_batched_tokens=1 << 17, speculative=drafts, host="none")[0]["tpot_p50_ms"]
        for drafts in (None, "tokens=1:accepted=0")
    )
    as_prefills = Batch(Scenario(expand({"policy": "lru"})[0]).step_cost())
    as_prefills.add(2000, 2, True, 64)
    assert plain < verifying < 1.2 * plain < as_prefills.duration_ps() / 1e9 / 1.5


@settings(max_examples=300)
@given(seed=seeds)
@pytest.mark.one_build
def test_jumping_equals_stepping_under_every_order_depth_and_policy(seed):
    rng = random.Random(seed)
    rows = [r | {"priority": rng.randrange(3)} for r in random_rows(seed)]
    window = {"cache_aware_admission_window": 3, "cache_aware_admission_threshold": rng.choice([0, 0.5])}
    orders = [{"scheduling_policy": order} for order in ("fcfs", "priority", ShortestFirst, MostCachedFirst)]
    setup = {
        "policy": rng.choice([name for name in POLICIES if name != "marconi"]),
        "blocks": rng.randint(15, 50),
        "block_size": 4,
        "step_ms": rng.choice([None, 10]),
        "speculative": rng.choice([None, None, None, "tokens=2:accepted=1", "method=ngram:tokens=3:rate=0.6"]),
        "token_eviction": rng.choice([None, None, None, "start=4:recent=4:max=24"]),
        **rng.choice([window, *orders]),
        **random_scheduler(seed),
    }
    assert run(trace_of(rows, 8), **setup) == run(trace_of(rows, 8), decode_jump=False, **setup)
