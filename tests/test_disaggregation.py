"""Prefill and decode on separate replicas: cases worked out on paper, and properties over random setups."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings

import kvsim
from helpers import random_rows, random_scheduler, row, run, seeds, trace_of
from kvsim.cache.clock import Clock
from kvsim.cache.tiers.network import NetworkLink
from kvsim.fleet.routers import ROUTERS
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from test_group_tiers import ANY_POLICY, BLOCK_BYTES, CONFIGS, models  # noqa: F401

MIB = 1 << 20
# A block of Llama-3.1-8B is 2 MiB, so it crosses this link in 1 ms. A step takes 10 ms.
PAPER = {"network_gb_per_s": 2 * MIB / 1e6, "network_latency_ms": 0.5, "step_ms": 10, "prefill_replicas": 1}
INSTANT = {"network_gb_per_s": "inf", "network_latency_ms": 0}
SLOW = {"network_gb_per_s": 0.1}
A, B = row(range(4), out=3), row(range(10, 14), out=3)


def test_a_transfer_takes_the_latency_and_its_bytes_over_the_bandwidth():
    """The first token comes at 10 ms, 4 blocks take 0.5 + 4 ms, and two more steps follow."""
    summary, requests = run(trace_of([A]), **PAPER)
    assert [requests[f"{name}_ms"] for name in ("first_token", "landed", "finish")] == [[10], [14.5], [34.5]]
    assert (summary["sent_bytes"], summary["transfer_mean_ms"], summary["tpot_mean_ms"]) == (8 * MIB, 4.5, 12.25)
    assert summary["network_link_use"] == pytest.approx(4 / 34.5)


@pytest.mark.parametrize(
    ("prefill", "decode", "landed_ms"),
    [(1, 1, [14.5, 18.5]), (2, 1, [14.5, 18.5]), (1, 2, [14.5, 18.5]), (2, 2, [14.5, 14.5])],
)
def test_two_copies_take_turns_on_a_link_that_they_share(prefill, decode, landed_ms):
    requests = run(trace_of([A, B]), **PAPER | {"prefill_replicas": prefill, "replicas": decode})[1]
    assert (requests["first_token_ms"], requests["landed_ms"]) == ([10, 10], landed_ms)


@pytest.mark.parametrize(("prefill_tp", "tp", "transfer_ms"), [(4, 2, 2.5), (2, 4, 2.5), (None, 4, 1.5)])
def test_the_end_with_fewer_gpus_sets_the_pace(prefill_tp, tp, transfer_ms):
    assert run(trace_of([A]), prefill_tp=prefill_tp, tp=tp, **PAPER)[0]["transfer_mean_ms"] == transfer_ms


def test_a_copy_takes_the_free_time_before_one_that_is_booked_for_later():
    link = NetworkLink(1.0, Clock())
    assert [link.book(10, 100), link.book(30, 0), link.book(80, 0), link.book(5, 115)] == [110, 30, 120, 125]


def test_only_the_blocks_that_the_decode_replica_lacks_are_sent():
    """The second prompt goes to the other prefill replica, and adds a block and a half. The third adds nothing."""
    rows = [A, row(range(6), 88, out=3, at=100), A | {"timestamp": 200}]
    summary, requests = run(trace_of(rows), **PAPER | {"prefill_replicas": 2})
    assert (requests["hit_tokens"], requests["decode_hit_tokens"]) == ([0, 0, 48], [0, 64, 64])
    assert (requests["sent_bytes"], requests["landed_ms"]) == ([8 * MIB, 4 * MIB, 0], [14.5, 112.5, 210])
    assert [summary[f"{group}hit_rate"] for group in ("", "prefill_", "decode_")] == [48 / 216, 48 / 216, 128 / 216]


def test_blocks_are_held_until_the_copy_ends_and_reserved_after_the_prefill():
    """Each pool has room for one request. A is decoded until 34.5 ms, and B, prefilled by 24.5, waits for that."""
    summary, requests = run(trace_of([A, B]), blocks=5, async_scheduling=False, **PAPER)
    assert (requests["admit_ms"], requests["prefilled_ms"]) == ([0, 14.5], [10, 24.5])
    assert (requests["reserved_ms"], requests["finish_ms"]) == ([10, 34.5], [34.5, 59])
    assert summary["decode_queue_mean_ms"] == 5


def test_a_request_with_few_uncached_tokens_stays_local_and_one_token_needs_no_copy():
    rows = [A, row(range(5), out=2, at=100), row([0, 1, 2, 3, 8, 9], out=2, at=200), row([20, 21], at=300)]
    summary, requests = run(trace_of(rows), local_prefill_tokens=32, **PAPER)
    assert (requests["replica"], requests["decode_replica"]) == ([0, 1, 0, 0], [1, 1, 1, -1])
    assert (requests["hit_tokens"], requests["finish_ms"]) == ([0, 64, 64, 0], [34.5, 120, 222.5, 310])
    assert [summary[key] for key in ("local_prefills", "prefill_requests", "decode_requests")] == [1, 3, 3]


def test_a_window_is_sent_with_all_full_attention(models):  # noqa: F811
    """17 tokens are 5 blocks of 4. A window of 9 needs 2 whole blocks and the part of the last."""
    summary, _ = run(trace_of([row([1, 2], 17, out=2)]), model=models["window"], block_size=4, prefill_replicas=1)
    assert summary["sent_bytes"] == (5 + 3) * BLOCK_BYTES


@pytest.mark.parametrize("tier_rules", ["vllm", "modelled"])
def test_a_shared_tier_crosses_the_network(tier_rules):
    """The second request goes to the other replica, and loads 4 blocks before its one step."""
    rows, setup = [A, row(range(5), at=100)], PAPER | {"prefill_replicas": 0, "replicas": 2, "tier_rules": tier_rules}
    summary, requests = run(trace_of(rows), cpu_capacity="1GiB", cpu_shared=True, **setup)
    assert (requests["cpu_hit_tokens"], requests["first_token_ms"]) == ([0, 64], [10, 114.5])
    assert summary["network_link_use"] == pytest.approx(4 / 114.5)


@pytest.mark.parametrize(("shared", "landed_ms"), [(True, 18.5), (False, 14.5)])
def test_a_handoff_waits_behind_a_store_to_the_shared_tier(shared, landed_ms):
    requests = run(trace_of([A]), cpu_capacity="1GiB", cpu_shared=shared, **PAPER | {"prefill_replicas": 2})[1]
    assert requests["landed_ms"] == [landed_ms]


def lone_times(**setup):
    requests = run(trace_of([row(range(600), 9590, out=40)]), **setup)[1]
    return requests["first_token_ms"][0], requests["finish_ms"][0]


@pytest.mark.parametrize(
    "setup",
    [
        {"host": "none"},
        {"async_scheduling": False},
        {"step_ms": 7, "speculative": "method=eagle:tokens=3:rate=0.7"},
        {"host": "none", "model": "deepseek-v3", "tp": 8, "cpu_capacity": "99GiB"},
        {"host": "none", "model": "gpt-oss-120b", "tp": 2},
        {"host": "none", "model": "qwen3-next-80b", "tp": 4},
    ],
)
def test_with_an_instant_link_a_lone_request_takes_as_long_as_on_one_replica(setup):
    assert lone_times(prefill_replicas=1, **INSTANT, **setup) == pytest.approx(lone_times(**setup), abs=1e-6, rel=0)


def test_under_async_scheduling_the_decode_replica_cannot_plan_its_first_step_ahead():
    (first, finish), (first_apart, finish_apart) = lone_times(), lone_times(prefill_replicas=1, **INSTANT)
    host = expand({})[0].host
    assert first_apart == first
    assert finish_apart - finish == pytest.approx(host.plan_ms + host.plan_sequence_us / 1000, abs=1e-6)


def random_world(seed, models):  # noqa: F811
    rng = random.Random(seed)
    rows, closed_loop = random_rows(seed, 30), rng.random() < 0.3
    for index, r in enumerate(rows):
        r |= {"session_id": index % 7, "priority": rng.randrange(3)}
        r |= {"timestamp": None, "delay": rng.choice([0, 15])} if closed_loop and index >= 7 else {}
    has_groups = rng.random() < 0.4
    return trace_of(rows, 8, answers_recur=rng.random() < 0.3), random_scheduler(seed) | {
        "model": models[rng.choice(list(CONFIGS))] if has_groups else "llama-3.1-8b",
        "policy": rng.choice(["lru", rng.choice(ANY_POLICY)]),
        "blocks": rng.randint(35, 100) if has_groups else rng.randint(14, 60),  # some requests may never fit
        "block_size": 4,
        "prefill_replicas": rng.choice([1, 2, 3]),
        "replicas": rng.choice([1, 1, 2]),
        "router": rng.choice(list(ROUTERS)),
        "decode_router": rng.choice(list(ROUTERS)),
        "local_prefill_tokens": rng.choice([0, 0, 12]),
        "network_gb_per_s": rng.choice(["unlimited", 50, 1e-3 if has_groups else 0.1]),
        "network_latency_ms": rng.choice([0, 0, 1, 10]),  # at 10 a copy may land as a step ends
        "cpu_capacity": rng.choice([None, None, "12blocks", "900blocks"]),
        "disk_capacity": rng.choice([None, None, None, "900blocks"]),
        "cpu_write": rng.choice(["through", "through", "back"]),
        "cpu_shared": rng.random() < 0.5,
        "step_ms": rng.choice([None, None, 1, 10]),
        "speedup": rng.choice([1, 1000]),
        "sessions": rng.choice([None] * 7 + [3]),
        "scheduling_policy": rng.choice(["fcfs", "fcfs", "priority"]),
        "speculative": rng.choice([None] * 4 + ["method=eagle:tokens=2:rate=0.6", "method=ngram:tokens=3:rate=1"]),
    }


@settings(max_examples=25)
@given(seed=seeds)
def test_jumping_equals_stepping_and_all_is_served_and_conserved(models, seed):  # noqa: F811
    trace, setup = random_world(seed, models)
    summary, requests = run(trace, **setup)  # it ends by checking that each pool has all its blocks back
    assert (summary, requests) == run(trace, decode_jump=False, **setup)

    is_served = np.array(requests["finish_ms"]) >= 0
    if setup["model"] == "llama-3.1-8b" and not setup["speculative"]:
        assert np.array_equal(is_served, -(-(trace.prompt_tokens + trace.output_tokens - 1) // 4) <= setup["blocks"])
        lacking = -(-trace.prompt_tokens // 4) - np.array(requests["decode_hit_tokens"]) // 4
        assert np.array_equal(requests["sent_bytes"], lacking * (np.array(requests["landed_ms"]) >= 0) * MIB // 2)
    moves = is_served & (trace.output_tokens > 1) & (np.array(requests["replica"]) < setup["prefill_replicas"])
    moments = [requests[f"{name}_ms"] for name in ("arrival", "admit", "prefilled", "reserved", "landed", "finish")]
    assert (np.diff(np.array(moments)[:, moves], axis=0) >= 0).all()


def test_each_group_has_the_pool_and_the_speed_of_its_own_parallelism():
    def one(**setup):
        return kvsim.compare(trace_of([row(range(500), out=9)]), "lru", host="none", **setup).to_dict()["results"][0]

    both, wide, narrow = one(prefill_replicas=1, prefill_tp=4, **INSTANT), one(tp=4), one()
    assert (both["prefill_capacity_bytes"], both["ttft_mean_ms"]) == (wide["capacity_bytes"], wide["ttft_mean_ms"])
    assert both["capacity_bytes"] == narrow["capacity_bytes"]
    assert both["tpot_mean_ms"] == pytest.approx(narrow["tpot_mean_ms"])


def test_a_prompt_too_long_for_the_prefill_group_alone_is_unservable():
    rows = [row(range(2000), out=2), row([9000], out=2, at=100), row([9001], out=2, at=100)]
    setup = {"gpu_memory_utilization": 0.23, "tp": 2, "replicas": 2, "prefill_replicas": 1, "prefill_tp": 1}
    requests = kvsim.compare(trace_of(rows), "lru", **setup).requests
    assert (list(requests["unservable"]), list(requests["decode_replica"])) == ([1, 0, 0], [-1, 2, 1])


@pytest.mark.parametrize(
    ("setup", "culprit"),
    [({"max_num_batched_tokens": 16}, "prefill group"), ({"max_num_seqs": 1}, "decode group"), (SLOW, "network")],
)
def test_overload_is_seen_wherever_the_queue_grows(setup, culprit):
    rows = [row(range(4 * index, 4 * index + 4), out=5, at=20 * index) for index in range(40)]
    document = kvsim.compare(trace_of(rows), "lru", **PAPER | setup).to_dict()
    assert document["results"][0]["overloaded"]
    assert f"The {culprit} holds requests up" in " ".join(document["notes"])


def test_gpus_and_host_memory_are_counted_for_both_groups():
    setup = {"replicas": 3, "tp": 2, "prefill_replicas": 2, "prefill_tp": 4, "prefill_dp": 2, "cpu_capacity": "1GiB"}
    own, shared = expand(setup | {"policy": "lru", "cpu_shared": [False, True]})
    assert own.gpu_count == 3 * 2 + 2 * 2 * 4
    assert (Scenario(own).tier_bytes(), Scenario(shared).tier_bytes()) == ({"cpu": 4 << 30}, {"cpu": 1 << 30})


@pytest.mark.parametrize(
    ("setup", "mend"),
    [
        ({"mode": "sequential"}, "use --mode serving"),
        ({"engine": "sglang"}, "use --engine vllm"),
        ({"preemption": "swap"}, "use --preemption recompute"),
        ({"model": "qwen3-next-80b", "tp": 4, "state_fraction": 0.5}, "leave out --state-fraction"),
        ({"prefill_tp": 3}, "--prefill-tp 3 does not divide"),
        ({"model": "llama-3.1-70b", "tp": 4, "prefill_tp": 1}, "use --prefill-tp 2 or more"),
        ({"network_gb_per_s": 0}, "or unlimited"),
    ],
)
def test_what_cannot_work_is_refused_with_its_mend(setup, mend):
    with pytest.raises(kvsim.InputError, match=mend):
        kvsim.compare(policies="lru", limit=1, prefill_replicas=1, **setup)


def test_every_output_works_and_says_that_it_is_modelled(tmp_path):
    setup = {"limit": 60, "prefill_replicas": 2, "capacity": "20000tokens"} | INSTANT
    comparison = kvsim.compare(policies="lru", by="conversation", **setup)
    assert "the handoff from prefill to decode is modelled, not measured" in str(comparison)
    assert json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["config"]["network_gb_per_s"] == "unlimited"
    comparison.save_baseline(tmp_path / "base.json")
    assert kvsim.check(tmp_path / "base.json").passed
    assert "another replica" in str(kvsim.explain(request=59, **setup)).lower()
