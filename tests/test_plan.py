"""`kvsim plan`, against cases on paper and against `compare` on the whole grid."""

import json
import re
import shlex

import pytest
from hypothesis import given, settings

import kvsim
from helpers import random_rows, random_scheduler, row, seeds, trace_of, write_rows
from kvsim.analysis.planning import cheapest, planner, screening
from kvsim.results.goals.slo import read_slo
from kvsim_base.files import cache_folder

SERIAL = {"step_ms": 10, "max_num_seqs": 1, "async_scheduling": False}
# 25 requests a second of 100 ms each: three replicas never queue, and two cannot keep up.
STEADY = [row([index], out=10, at=40 * index) for index in range(60)]


def in_turn(conversations, rounds=6):
    """Round-robin keeps each conversation on one replica only if the replicas' count divides theirs."""
    prompts = [[100 * one + block for block in range(20)] for one in range(conversations)]
    return trace_of([row(prompts[at % conversations], at=60 * at) for at in range(conversations * rounds)])


@pytest.fixture
def large_grid_rules(monkeypatch):
    """Bisects and screens, as on a grid that is too large to simulate whole."""
    monkeypatch.setattr(cheapest, "_FEW_CANDIDATES", 0)
    monkeypatch.setattr(screening, "_FEWEST_REQUESTS", 1)


def test_a_plan_on_paper_replays_and_one_replica_fewer_misses(kvsim_cli, tmp_path):
    write_rows(tmp_path / "t.jsonl", STEADY)
    flags = "--trace-block-size", 16, "--step-ms", 10, "--max-num-seqs", 1, "--no-async-scheduling"
    asked = "--slo", "ttft_p99_ms=20", "--max-replicas", 40, "--price", "h100=2.5", "--format", "json"
    found = json.loads(kvsim_cli("plan", "t.jsonl", *flags, *asked, "--save-baseline", "base.json").out)
    assert (found["best"]["replicas"], found["best"]["cost_per_hour"], found["nearest_miss"]) == (3, 7.5, None)
    assert found["max_load"]["requests_per_s"] == pytest.approx(30, 0.04)
    replay = kvsim_cli(*shlex.split(found["command"])[1:], "--replicas", 2, "--format", "json")
    three, two = json.loads(replay.out)["results"]
    assert (three["ttft_p99_ms"], three["slo_met"], two["slo_met"]) == (found["best"]["ttft_p99_ms"], True, False)
    assert kvsim.check(tmp_path / "base.json")


def test_more_replicas_can_be_slower(large_grid_rules):
    trace, setup = in_turn(7), {"step_ms": 10, "max_num_batched_tokens": 32, "slo": "ttft_p50_ms=30"}
    setup |= {"capacity": "64blocks"}  # three prompts
    met = kvsim.compare(trace, "lru", replicas=range(1, 13), **setup).summary["slo_met"]
    assert [replicas for replicas, meets in enumerate(met, 1) if meets] == [7]
    assert kvsim.plan(trace, max_replicas=12, **setup).best["replicas"] == 7


def test_a_search_that_was_cut_short_says_so(large_grid_rules, monkeypatch):
    monkeypatch.setattr(planner, "_SPARE_REQUESTS", 0)
    setup = {"step_ms": 10, "max_num_batched_tokens": 32, "slo": "ttft_p50_ms=30", "capacity": "64blocks"}
    assert "--exhaustive tries them too" in kvsim.plan(in_turn(7), max_replicas=12, **setup).answer
    assert kvsim.plan(in_turn(7), max_replicas=12, exhaustive=True, **setup).best["replicas"] == 7


def test_a_budget_does_not_hide_the_fleets_within_it(large_grid_rules, monkeypatch):
    monkeypatch.setattr(planner, "_SPARE_REQUESTS", 0)
    found = kvsim.plan(trace_of(STEADY), slo="ttft_p99_ms=20,cost_per_hour=10", price="gpu=2", **SERIAL).to_dict()
    assert (found["best"]["replicas"], found["untried"]) == (3, 1)


def test_a_fleet_that_is_tried_only_to_explain_a_miss_can_be_the_answer(large_grid_rules, monkeypatch):
    monkeypatch.setattr(cheapest, "_SMALL_FLEETS", 1)  # so that 13 is the nearest miss, and 7 its half
    monkeypatch.setattr(planner, "_SPARE_REQUESTS", 0)
    setup = {"step_ms": 10, "max_num_batched_tokens": 32, "slo": "ttft_p50_ms=30", "capacity": "64blocks"}
    assert kvsim.plan(in_turn(7), max_replicas=13, **setup).best["replicas"] == 7


@pytest.mark.one_build
@pytest.mark.parametrize("seed", range(6))
def test_it_equals_exhaustive_search(seed, large_grid_rules):
    trace = trace_of(random_rows(seed, 50), 8)
    grid = {"tp": [1, 2], "router": ["round-robin", "cache-aware"], "policy": ["lru", "fifo"], "jobs": 1}
    grid |= {"capacity": "15blocks", "block_size": 8, "max_num_seqs": 2, "price": "h100=2"}
    whole = kvsim.compare(trace, replicas=range(1, 5), **grid).summary
    metric = ["ttft_p99_ms", "ttft_mean_ms", "tpot_mean_ms"][seed % 3]
    limit = whole[metric].quantile(0.35) * 1.000001
    met = whole[(whole[metric] <= limit) & (whole["unservable"] == 0)]
    found = kvsim.plan(trace, max_replicas=4, slo={metric: limit}, **grid).to_dict()
    assert found["best"]["cost_per_hour"] == met["cost_per_hour"].min()
    least = met.groupby("policy")["gpus"].min()
    assert {one["policy"]: one["saved_gpus"] for one in found["savings"]} == dict(least["lru"] - least)


@settings(max_examples=15)
@given(seeds)
def test_the_start_of_a_trace_bounds_the_whole(seed):
    trace, slo = trace_of(random_rows(seed), 8), read_slo("ttft_p90_ms=1,tpot_mean_ms=1,queue_mean_ms=1,e2e_p99_ms=1")
    setup = {"capacity": "20blocks", "block_size": 8, "replicas": 2, "warmup": 0.1, **random_scheduler(seed)}
    (whole,) = kvsim.compare(trace, "lru", slo=str(slo), **setup).to_dict()["results"]
    (start,) = kvsim.compare(trace, "lru", limit=30, **setup)._study.results
    bounds = screening.lower_bounds(slo, trace, start)
    assert bounds["ttft_p90_ms"] > 0
    assert all(bound <= whole[metric] + 1e-9 for metric, bound in bounds.items())


def test_the_front_of_a_small_grid_is_whole():
    setup = {"tp": [1, 2], "slo": "ttft_mean_ms=1e6", "max_num_seqs": 2, "jobs": 1}
    whole = kvsim.compare(trace_of(STEADY), "lru", replicas=[1, 2, 3], **setup).summary
    points = set(zip(whole["gpus"], whole["ttft_mean_ms"], strict=True))
    unbeaten = [a for a in points if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in points)]
    front = kvsim.plan(trace_of(STEADY), replicas=[1, 2, 3], **setup).front
    assert list(zip(front["gpus"], front["ttft_mean_ms"], strict=True)) == sorted(unbeaten)


def test_prices_choose_the_gpu():
    setup = {"gpu": ["h100", "h200"], "slo": "ttft_p99_ms=20", "max_replicas": 4, **SERIAL}
    for price, gpu in (("h100=2,h200=3", "h100"), ("h100=3,h200=2", "h200")):
        assert kvsim.plan(trace_of(STEADY), price=price, **setup).best["gpu"] == gpu


def test_savings_count_from_lru_and_the_future_is_not_for_sale():
    """A loop over five prompts defeats LRU, unless each has a replica. MRU and Belady keep a part of it."""
    setup = {"capacity": "64blocks", "mode": "sequential", "slo": "hit_rate=20%", "max_replicas": 6}
    found = kvsim.plan(in_turn(5), ["belady", "mru"], **setup)
    assert (found.best["policy"], found.best["replicas"]) == ("mru", 1)
    assert {one["policy"]: one["saved_gpus"] for one in found.to_dict()["savings"]} == {"belady": 4, "mru": 4, "lru": 0}
    assert "mru saves 4 GPUs" in found.answer


@pytest.mark.parametrize(
    "foresight",
    [
        {"policy": "resume-time", "hints": ["none", "resume"], "capacity": "64blocks"},
        {"cpu_policy": ["lru", "belady"], "cpu_capacity": "64blocks", "capacity": "21blocks"},
    ],
)
def test_nor_is_the_future_for_sale_through_hints_or_a_tier(foresight):
    prompts = [[100 * one + block for block in range(20)] for one in range(5)]
    trace = trace_of([row(prompts[at % 5], at=60 * at, session_id=at % 5) for at in range(30)])
    found = kvsim.plan(trace, mode="sequential", slo="hit_rate=20%", max_replicas=5, jobs=1, **foresight)
    needed = {one["is_online"]: one["best"]["replicas"] for one in found.to_dict()["savings"]}
    assert needed[False] == 1 < found.best["replicas"] == needed[True]


def test_the_margin_allows_for_the_measured_error():
    trace, setup = trace_of(STEADY), {"max_num_seqs": 1, "max_replicas": 6}
    (row,) = kvsim.compare(trace, "lru", replicas=2, max_num_seqs=1).to_dict()["results"]
    tight, loose = (
        kvsim.plan(trace, slo={"ttft_p99_ms": x * row["ttft_p99_ms"]}, **setup).to_dict() for x in (1.01, 9)
    )
    assert (tight["best"]["replicas"], tight["margin"]["is_measured"]) == (2, True)
    assert tight["margin"]["replicas"] != 2
    assert loose["margin"]["replicas"] == 2


def test_the_margin_gets_no_throughput_from_its_faster_trace():
    """These requests come all at once, so a fleet's throughput is its speed."""
    trace, setup = trace_of([row([index], out=10, at=0) for index in range(24)]), {"max_num_seqs": 1}
    (two,) = kvsim.compare(trace, "lru", replicas=2, **setup).to_dict()["results"]
    slo = {"requests_per_s": 0.99 * two["requests_per_s"], "tpot_mean_ms": 1000}
    found = kvsim.plan(trace, slo=slo, max_replicas=4, **setup).to_dict()
    assert (found["best"]["replicas"], found["margin"]["replicas"]) == (2, 3)


def test_the_answer_says_if_the_cheapest_fleet_is_overloaded():
    assert "overloaded" in kvsim.plan(trace_of(STEADY), slo="tpot_mean_ms=20", max_replicas=3, **SERIAL).answer
    assert "overloaded" not in kvsim.plan(trace_of(STEADY), slo="ttft_p99_ms=20", max_replicas=3, **SERIAL).answer


@pytest.mark.parametrize(("shared", "whose"), [(False, "for each replica"), (True, "shared by all")])
def test_the_answer_says_whose_the_host_memory_is(shared, whose):
    tier = {"cpu_capacity": "1GiB", "cpu_shared": shared}
    found = kvsim.plan(trace_of(STEADY), slo="ttft_p99_ms=20", replicas=4, **tier, **SERIAL)
    assert f"1GiB of host memory {whose}" in found.answer


def test_attainment_without_a_limit_on_a_time_is_warned_of():
    for slo, is_warned in (("slo_attainment=90%", True), ("slo_attainment=90%,ttft_p50_ms=20", False)):
        notes = kvsim.plan(trace_of(STEADY), slo=slo, max_replicas=1, **SERIAL).notes
        assert ("counts every served request" in str(notes)) == is_warned


@pytest.mark.parametrize("flags", [("--save-baseline", "base.json"), ("--policy", "broken.py:Broken")])
def test_a_plan_that_ends_in_an_error_leaves_nothing_to_resume(flags, kvsim_cli, tmp_path):
    write_rows(tmp_path / "t.jsonl", STEADY)
    (tmp_path / "broken.py").write_text("import kvsim\nclass Broken(kvsim.Policy):\n    def rank(self, run): 1 / 0\n")
    asked = "--trace-block-size", 16, "--capacity", "9blocks", "--slo", "ttft_p99_ms=0", "--max-replicas", 2
    ended = kvsim_cli("plan", "t.jsonl", *asked, *flags)
    assert (ended.code, list(cache_folder().rglob("*.npz"))) == (2, [])
    assert "not written" in ended.err or "ZeroDivisionError" in ended.err


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ({"slo": "ttft_p99_ms=20", "max_replicas": 2}, "raise --max-replicas"),
        ({"slo": "ttft_p99_ms=5", "max_replicas": 8}, "TTFT p99 is 10.0 ms, not at most 5.0 ms. More replicas did not"),
        ({"slo": "ttft_p99_ms=20,gpus=2", "max_replicas": 4}, "gpus is 3, not at most 2. Raise that limit"),
        ({"slo": "ttft_p99_ms=20,gpus=2"}, "over the budget"),
        ({"slo": "hit_rate=10%", "max_replicas": 2}, "unlimited cache reaches only 0.00%"),
        ({"slo": "ttft_p99_ms=20", "max_replicas": 2, "capacity": "1blocks"}, "needs more memory"),
        ({"slo": "ttft_p99_ms=20", "max_replicas": 6, "prefill_replicas": 1, "speedup": 9}, "more --prefill-replicas"),
        ({"slo": "requests_per_s=30", "max_replicas": 4}, "The trace brings only 25.42 requests a second"),
        ({"slo": "transfer_p99_ms=30", "max_replicas": 2}, "does not give that figure"),
    ],
)
def test_no_plan_names_the_nearest_miss_and_its_cause(setup, cause):
    found = kvsim.plan(trace_of(STEADY), **setup, **SERIAL).to_dict()
    assert found["best"] is None
    assert cause in found["nearest_miss"]["cause"]


def test_requests_that_may_be_unservable_are_not_blamed_for_a_miss():
    trace = trace_of([*STEADY, row(list(range(100, 150)), at=3000)])
    found = kvsim.plan(trace, slo="ttft_p99_ms=20,unservable=1", capacity="9blocks", max_replicas=2, **SERIAL)
    assert "raise --max-replicas" in found.answer


def test_without_a_plan_the_front_shows_where_more_replicas_stop_helping(large_grid_rules):
    found = kvsim.plan(trace_of(STEADY), slo="ttft_p99_ms=5", **SERIAL)
    assert list(found.front["replicas"]) == [1, 2, 4]
    assert found.to_dict()["nearest_miss"]["replicas"] == 4


def test_a_router_that_fails_on_larger_fleets_is_named_once():
    class Astray(kvsim.Router):
        def route(self, request, replicas):
            return 0 if len(replicas) < 3 else 99

    found = kvsim.plan(trace_of(STEADY), slo="ttft_p99_ms=20", router=Astray, max_replicas=6, jobs=1, **SERIAL)
    assert [one["replicas"] for one in found.to_dict()["results"] if "error" in one] == [3]
    assert "the largest fleet failed" in found.answer


def test_an_impossible_setup_is_left_out_aloud():
    found = kvsim.plan(trace_of(STEADY[:5]), model="llama-3.1-70b", tp=[1, 4], slo="ttft_p99_ms=1e4", max_replicas=2)
    assert found.best["tp"] == 4
    assert "left out" in str(found.notes)


@pytest.mark.parametrize(
    ("flags", "said"),
    [({"slo": None}, "needs targets"), ({"load": 0.7}, "--speedup"), ({"speedup": [1, 2]}, "one workload")],
)
def test_bad_plans_are_refused(flags, said):
    with pytest.raises(kvsim.InputError, match=re.escape(said)):
        kvsim.plan(trace_of(STEADY), **{"slo": "ttft_p99_ms=20"} | flags)


def test_the_answer_words_units_and_absent_settings():
    trace = trace_of([row([index], out=10, at=200 * index, session_id=index) for index in range(4)])
    found = kvsim.plan(trace, slo="session_mean_s=1", sessions=1, prefetch_s=["none", 1], max_replicas=1, **SERIAL)
    assert "prefetch s none" in found.answer
    assert "session mean 0.1 s" in found.answer
