"""Targets, goodput, prices, overload and --load."""

import csv
import io
import json
import re
import shlex

import pytest

import kvsim
from helpers import needs_data, public_trace, row, trace_of, write_rows
from kvsim.results.goals.figures import METRICS

# One request at a time, in steps of 10 ms. So a request of ten tokens takes 100 ms, and the limit is 10 a second.
SERIAL = {"step_ms": 10, "max_num_seqs": 1, "async_scheduling": False}
SERIAL_FLAGS = "--step-ms", 10, "--max-num-seqs", 1, "--no-async-scheduling"


def rows_of(trace, **settings):
    return kvsim.compare(trace, **{"policy": "lru"} | settings).to_dict()["results"]


def steady(count, every_ms, start_ms=0, first_id=0):
    return [row([first_id + index], out=10, at=start_ms + every_ms * index) for index in range(count)]


def test_goodput_on_paper():
    """Four requests at once get their first tokens after 10, 110, 210 and 310 ms, and all end within 400 ms."""
    (found,) = rows_of(trace_of(steady(4, 0)), slo="ttft_p50_ms=160,tpot_mean_ms=10,e2e_p100_ms=400", **SERIAL)
    assert (found["slo_met"], found["slo_missed"], found["e2e_p100_ms"]) == (True, [], 400)
    assert (found["slo_attainment"], found["goodput_requests_per_s"]) == (0.5, pytest.approx(2 / 0.4))
    (found,) = rows_of(trace_of(steady(4, 0)), slo={"ttft_p50_ms": 159.9, "requests_per_s": 9}, **SERIAL)
    assert (found["slo_met"], found["slo_missed"]) == (False, ["ttft_p50_ms"])


@pytest.mark.parametrize(
    ("slo", "is_met"),
    [("hit_rate=25%", True), ("hit_rate=0.26", False), ("hit_rate<=0.26", True), (" HIT_RATE >= 0.25 ", True)],
)
def test_a_rate_is_a_floor_unless_the_sign_says_otherwise(slo, is_met):
    (found,) = rows_of(trace_of([row([1, 2]), row([1, 3])]), mode="sequential", slo=slo)
    assert found["slo_met"] is is_met


def test_dropping_requests_meets_no_latency_target():
    trace = trace_of([row([1]), row(range(2, 40), at=1000)])
    (found,) = rows_of(trace, capacity="8blocks", slo="ttft_p99_ms=1e6")
    assert (found["slo_missed"], found["slo_attainment"]) == (["unservable"], 0.5)
    assert rows_of(trace, capacity="8blocks", slo="ttft_p99_ms=1e6,unservable=1")[0]["slo_met"]


def test_every_figure_of_a_row_can_be_a_target():
    tiers = {"cpu_capacity": "1GiB", "disk_capacity": "2GiB", "replicas": 2, "sessions": 2}
    setups = [tiers, {"prefill_replicas": 1}, {"token_eviction": "start=16:recent=16:max=64"}, {"engine": "sglang"}]
    trace = kvsim.generate("chat", requests=12)
    for setup in setups:
        (found,) = rows_of(trace, slo="hit_rate=0", price="gpu=1", **setup)
        assert {key for key, value in found.items() if type(value) in (int, float)} <= set(METRICS)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"slo": "ttft_p99=2000"}, "Did you mean ttft_p99_ms"),
        ({"slo": "ttft_p99_ms"}, "write a metric and its limit"),
        ({"slo": "ttft_p99_ms=2s"}, "plain number"),
        ({"slo": "ttft_p99_ms=nan"}, "plain number"),
        ({"slo": "hit_rate=40"}, "0.4 or 40%"),
        ({"slo": "ttft_p99_ms=1,ttft_p99_ms=2"}, "two limits"),
        ({"slo": "ttft_p99_ms=1", "mode": "sequential"}, "--mode serving"),
        ({"slo": "cost_per_hour=9"}, "give --price"),
        ({"price": "h200=3"}, "add h100=PRICE"),
        ({"price": "h100=-1"}, "expected a number"),
        ({"price": "ram=1"}, "cpu_gib"),
        ({"load": 0.7, "speedup": 2}, "keep one"),
        ({"load": 0.7, "limit": 5}, "give a --speedup"),
    ],
)
def test_bad_goals_are_refused(flags, said):
    with pytest.raises(kvsim.InputError, match=re.escape(said)):
        kvsim.compare(trace_of(steady(5, 100)), "lru", **flags)


def test_prices_on_paper():
    setup = {"replicas": 3, "tp": 2, "cpu_capacity": "100GiB", "cpu_shared": [False, True]}
    own, shared = rows_of(trace_of(steady(3, 10)), price="h100=2.5,cpu_gib=0.01", **setup)
    assert (own["gpus"], own["cost_per_hour"], shared["cost_per_hour"]) == (6, 6 * 2.5 + 3, 6 * 2.5 + 1)
    assert "counts as free" in str(kvsim.compare(trace_of(steady(3, 10)), "lru", price="h100=1", **setup).notes)


def test_the_other_commands_take_targets():
    trace = trace_of([row([index], out=10, at=200 * index, ttft_ms=12) for index in range(8)])
    for found in (
        kvsim.explain(trace, slo="ttft_p99_ms=9", **SERIAL),
        kvsim.validate(trace, slo="ttft_p99_ms=9", **SERIAL),
    ):
        assert "TTFT p99 is 10.0 ms, not at most 9.0 ms" in repr(found)
        assert found.to_dict()["results"][0]["slo_attainment"] == 0
    curve = kvsim.curve(kvsim.generate(requests=60), "lru", points=3, slo="hit_rate=30%")
    assert list(curve.summary["slo_met"]) == list(curve.summary["hit_rate"] >= 0.3) != [True] * 3


def test_a_burst_overloads_though_the_queue_drains():
    quiet = steady(100, 1000) + steady(100, 1000, start_ms=200_000, first_id=100)
    for burst, is_overload in ((20, False), (300, True)):  # the last waits 2 s, or 30 s
        rows = sorted(quiet + steady(burst, 1, 100_000, 200), key=lambda one: one["timestamp"])
        assert rows_of(trace_of(rows), **SERIAL)[0]["overloaded"] is is_overload


@needs_data
@pytest.mark.one_build
def test_agents_overload_one_gpu():
    assert rows_of(public_trace("weka"), limit=1200)[0]["overloaded"]


def test_load_is_a_share_of_each_setups_limit():
    """At 50 requests a second, one replica's limit is a speedup of 0.2, and overload shows from 5% above that."""
    one, two = rows_of(trace_of(steady(200, 20)), load=0.5, replicas=[1, 2], **SERIAL)
    assert (one["speedup"], two["speedup"]) == (pytest.approx(0.105, 0.03), pytest.approx(0.21, 0.03))
    assert [one["overloaded"] for one in rows_of(trace_of(steady(200, 20)), load=[0.9, 1.2], **SERIAL)] == [False, True]


def test_a_first_run_shows_a_fleet_that_fits_and_the_command_that_mends_it(kvsim_cli, tmp_path):
    write_rows(tmp_path / "my trace.jsonl", steady(120, 40))  # 25 a second, and 36 with room to spare
    command = "compare", "my trace.jsonl", "--trace-block-size", 16, "--policy", "lru,fifo", *SERIAL_FLAGS
    first = kvsim_cli(*command)
    assert "the same comparison on 4 replicas" in first.out
    mend = shlex.split(re.search("`kvsim (compare .*?)`", first.err)[1])
    mended = json.loads(kvsim_cli(*mend, "--format", "json").out)["results"]
    assert [(one["policy"], one["overloaded"]) for one in mended] == [("lru", False), ("fifo", False)]
    asked_for = csv.DictReader(io.StringIO(kvsim_cli(*command, "--format", "csv").out))
    assert [one["overloaded"] for one in asked_for] == ["True"] * 2


@pytest.mark.parametrize("command", ["curve --mode serving --target 0.5 --policy lru", "explain --limit 100"])
def test_the_command_that_mends_an_overload_runs_as_it_stands(kvsim_cli, tmp_path, command):
    rows = [row([index % 20, *range(20, 20 + index % 4)], out=10, at=40 * index) for index in range(120)]
    write_rows(tmp_path / "trace.jsonl", rows)
    first = kvsim_cli(*command.split(), "trace.jsonl", "--trace-block-size", 16, *SERIAL_FLAGS)
    mended = kvsim_cli(*shlex.split(re.search("run `kvsim (.*?)`", first.err)[1]))
    assert (mended.code, "overloaded" in mended.err) == (0, False)


def test_a_policy_that_overloads_at_a_comfortable_load_is_told_a_lower_one():
    """A step computes one block. LRU finds seven of each prompt's eight, and a policy that forgets at once none."""
    trace = trace_of([row([*range(7), 7 + index], at=40 * index) for index in range(120)])
    found = kvsim.compare(trace, "lru,ttl:seconds=0", load=0.7, max_num_batched_tokens=16, **SERIAL)
    assert list(found.summary["overloaded"]) == [False, True]
    assert "--load 0.35 " in found.notes[-1]


def test_a_chosen_fleet_is_shown_alone():
    trace = trace_of(steady(120, 40))
    assert "4 replicas" in kvsim.compare(trace, "lru", **SERIAL)._repr_html_()
    assert "same comparison" not in repr(kvsim.compare(trace, "lru", replicas=1, **SERIAL))
    assert len(rows_of(trace, **SERIAL)) == 1


def test_load_names_the_code_that_fails():
    class Broken(kvsim.Router):
        def route(self, request, replicas):
            raise ValueError("no route")

    with pytest.raises(kvsim.InputError, match="ValueError: no route"):
        rows_of(trace_of(steady(30, 20)), load=0.7, replicas=2, router=Broken, jobs=1)


def test_a_setup_without_a_tier_or_a_fleet_meets_the_targets_on_them():
    trace, slo = trace_of([row([1, 2]), row([1, 3])]), "gpu_hit_tokens=16,swap_in_bytes=0,replica_imbalance=1.5"
    found = rows_of(trace, mode="sequential", cpu_capacity=["none", "1GiB"], slo=slo)
    assert [one["slo_missed"] for one in found] == [[], []]


def test_a_load_that_the_network_never_carries_blames_the_network():
    burst = trace_of([row([index, 100 + index], out=3, at=0) for index in range(40)])
    slow = {"prefill_replicas": 1, "network_gb_per_s": 0.001, "jobs": 1}
    with pytest.raises(kvsim.InputError, match="raise --network-gb-per-s"):
        kvsim.compare(burst, "lru", load=0.7, **slow)
