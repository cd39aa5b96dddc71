"""--sessions: worked examples with a fixed step, and the invariants of a closed loop."""

import json
import random

import numpy as np
import pytest

import kvsim
from helpers import hits, random_rows, row, run, trace_of, write_rows
from kvsim.deployment.replay_input import ReplayInput
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import simulate
from kvsim_traces.prefixes import shared_with
from kvsim_traces.sessions import recycle

ON_PAPER = {"step_ms": 10, "async_scheduling": False}
"""A request that is alone takes 10 ms for each token of its answer."""
TWO_TURNS = [row([1, 2], out=3, session_id="a"), row([1, 2, 3], out=2, at=500, session_id="a")]


def weka(tmp_path, *entries, **options):
    return kvsim.load_trace(write_rows(tmp_path / "w.jsonl", [{"requests": list(entries)}]), **options)


def call(t, ids, out, api_time, think_time=None):
    return {"t": t, "in": 64 * len(ids), "out": out, "hash_ids": ids, "api_time": api_time, "think_time": think_time}


def since_first_ms(times_ms):
    return [round(time - times_ms[0], 6) for time in times_ms]


def in_conversations(seed):
    rng = random.Random(seed)
    rows = [
        r | {"session_id": rng.choice("abcdef"), "subagent": rng.choice([None, None, "x", "y"])}
        for r in random_rows(seed, 30)
    ]
    return trace_of(rows, 8)


def test_one_session_on_paper():
    summary, requests = run(trace_of(TWO_TURNS), sessions=1, **ON_PAPER)
    assert since_first_ms(requests["arrival_ms"]) == [0, 30 + 500]
    assert requests["hit_tokens"] == [0, 32]  # nothing of the copies before it
    assert [summary[f"session_{figure}_s"] for figure in ("mean", "p50", "p99")] == pytest.approx([0.55] * 3)
    assert summary["sessions_per_hour"] == pytest.approx(3600 / 0.55)
    assert (summary["requests_per_s"], summary["output_tokens_per_s"]) == pytest.approx((2 / 0.55, 5 / 0.55))


@pytest.mark.parametrize(("setting", "seconds"), [({"max_think_s": 0.1}, 0.15), ({"speedup": 2}, 0.3)])
def test_think_times_can_be_shortened(setting, seconds):
    assert run(trace_of(TWO_TURNS), sessions=1, **setting, **ON_PAPER)[0]["session_mean_s"] == pytest.approx(seconds)


def test_sessions_queue_for_a_server_that_takes_one_at_a_time():
    trace = trace_of([row([index], out=5, at=index, session_id=index) for index in range(4)])
    rows = kvsim.compare(trace, "lru", "1GiB", sessions=[1, 3], max_num_seqs=1, jobs=1, **ON_PAPER).summary
    assert rows.session_mean_s.tolist() == pytest.approx([0.05, 0.15])
    assert rows.sessions_per_hour.tolist() == pytest.approx([72_000, 72_000])


@pytest.mark.parametrize("loop", [{"sessions": 1}, {"closed_loop": True}])
def test_subagents_run_side_by_side_and_their_parent_waits_for_those_that_it_did(tmp_path, loop):
    slow = {"t": 3, "requests": [call(0, [2], 100, 1, 0), call(2, [2, 3], 100, 1, 0.5)]}
    quick = {"t": 3, "requests": [call(0, [4], 1, 1, 0)]}
    background = {"t": 4, "requests": [call(0, [5], 900, 60, 0)]}
    entries = (
        call(0, [1], 10, 2, 0),
        slow,
        quick,
        background,
        call(8, [1, 6], 10, 1, 6),
        call(10, [1, 6, 7], 10, 1, 0.25),
    )
    trace = weka(tmp_path, *entries, closed_loop="closed_loop" in loop)
    summary, requests = run(trace, sessions=loop.get("sessions"), **ON_PAPER)
    # Spawned 1 s and 2 s after the first answer. The parent goes on 2 s after the slow one, and then thinks 0.25 s.
    assert since_first_ms(requests["arrival_ms"]) == [0, 1100, 1100, 2100, 2600, 5600, 5950]
    assert requests["kind"] == ["main"] + ["subagent"] * 4 + ["main"] * 2
    assert (summary["sessions_finished"], summary["session_mean_s"]) == (1, pytest.approx(2.1 + 9))


def test_a_marker_may_be_the_end_of_its_subagent(tmp_path):
    subagent = {"t": 9, "duration_ms": 6000, "requests": [call(0, [2], 100, 6)]}
    trace = weka(tmp_path, call(0, [1], 10, 2), subagent, call(9.5, [1, 3], 10, 1, 7.5), subagent_times="until-marker")
    assert since_first_ms(run(trace, sessions=1, **ON_PAPER)[1]["arrival_ms"]) == [0, 1100, 2600]
    assert "until-marker" in str(weka(tmp_path, call(0, [1], 10, 2), subagent).origin.assumptions)
    assert "until-marker" not in str(weka(tmp_path, call(0, [1], 10, 8), subagent).origin.assumptions)


def test_a_stored_trace_gives_the_same_sessions(tmp_path):
    trace = weka(tmp_path, call(0, [1], 9, 2), {"t": 3, "requests": [call(0, [2], 50, 9)]}, call(5, [1, 3], 9, 1, 0.5))
    with pytest.warns(UserWarning, match="subagent"):
        trace.save(tmp_path / "t.parquet")
    assert run(kvsim.load_trace(tmp_path / "t.parquet"), sessions=2)[0] == run(trace, sessions=2)[0]


def test_a_system_prompt_stays_shared_and_the_rest_is_fresh():
    rows = [row([0, 1, 2], session_id="a"), row([0, 3], session_id="b"), row([0, 1, 2, 4], at=9, session_id="a")]
    assert hits(trace_of(rows), sessions=3) == run(trace_of(rows), sessions=3)[1]["hit_tokens"] == [16, 16, 48]


def common_tokens(trace, request):
    lanes = trace.lane_parent.tolist(), trace.lane_start.tolist()
    by_lane = shared_with(*lanes, int(trace.tip[request]), int(trace.known_tokens[request]))
    return np.minimum(np.array(by_lane)[trace.tip], trace.known_tokens)


@pytest.mark.parametrize("seed", range(6))
def test_copies_share_just_what_different_conversations_did(seed):
    trace = in_conversations(seed)
    load = recycle(trace, 2)
    for request, copy in enumerate(load.measured):
        before = common_tokens(trace, request)
        with_others = before[trace.conversation != trace.conversation[request]].max()
        is_own = load.trace.conversation == load.trace.conversation[copy]
        expected = np.where(is_own, before[load.source], np.minimum(before[load.source], with_others))
        assert common_tokens(load.trace, copy).tolist() == expected.tolist()


def test_exactly_n_sessions_run_and_littles_law_holds():
    trace, setup = kvsim.generate("chat", requests=400), {"sessions": 6, "policy": "lru", "step_ms": 20}
    (settings,) = expand(setup)
    replay = ReplayInput(trace, settings)
    requests = simulate(replay, Scenario(settings)).requests
    arrival, finish, session = requests["arrival_ns"], requests["finish_ns"], replay.trace.conversation
    started = np.unique(session[arrival >= 0])
    starts = np.array([arrival[(session == one) & (arrival >= 0)].min() for one in started])
    ends = np.array([finish[session == one].max() if finish[session == one].min() >= 0 else 1 << 62 for one in started])
    first, last = arrival[replay.measured].min(), finish[replay.measured].max()
    open_at = {moment: ((starts <= moment) & (moment < ends)).sum() for moment in [*starts, *ends[ends < 1 << 62]]}
    assert max(open_at.values()) == 6
    # One of the first sessions, caught in a pause, may not have been heard from yet.
    steady_from = max(first, starts[:6].max())
    assert {count for moment, count in open_at.items() if steady_from <= moment < last} == {6}
    counted_per_hour = ((first < ends) & (ends <= last)).sum() / ((last - first) / 3600e9)
    assert kvsim.compare(trace, **setup).summary.sessions_per_hour[0] == pytest.approx(counted_per_hour, rel=0.1)


@pytest.mark.parametrize(
    "setup",
    [
        {"policy": "belady"},
        {"engine": "sglang"},
        {"replicas": 2, "router": "sticky", "cpu_capacity": "40blocks"},
        {"hints": "resume:error=2", "stop_tokens": True},
    ],
)
def test_jumping_equals_stepping_and_a_run_repeats(setup):
    def once(**more):
        return run(in_conversations(1), blocks=24, block_size=8, sessions=4, **setup, **more)

    assert once() == once() == once(decode_jump=False)


def test_a_loop_that_runs_out_of_sessions_says_so():
    trace = trace_of([row(range(100, 300), session_id="long"), *(row([one], session_id=one) for one in range(20))])
    assert "lighter load" not in str(kvsim.compare(trace, "lru", sessions=4, **ON_PAPER).notes)
    in_chunks = kvsim.compare(trace, "lru", sessions=4, long_prefill_token_threshold=16, **ON_PAPER)
    assert "lighter load" in str(in_chunks.notes)


def test_unservable_turns_do_not_stall_a_session():
    summary, _ = run(trace_of([*TWO_TURNS, row(range(9), at=600, session_id="a")]), blocks=5, sessions=1, **ON_PAPER)
    assert (summary["unservable"], summary["session_mean_s"]) == (1, pytest.approx(0.65))


@pytest.mark.parametrize("mode", ["serving", "sequential"])
def test_splits_and_explanations_speak_of_the_measured_requests(mode):
    trace, setup = in_conversations(2), {"capacity": "14blocks", "block_size": 8, "sessions": 3, "mode": mode}
    comparison = kvsim.compare(trace, "lru", by="conversation", **setup)
    (summary,) = comparison.to_dict()["results"]
    assert (summary["requests"], comparison.split.hit_tokens.sum()) == (30, summary["hit_tokens"])
    assert ("session_mean_s" in summary) == (mode == "serving")
    explained = [kvsim.explain(trace, request=request, **setup).to_dict()["request"] for request in range(30)]
    assert [one["hit_tokens"] for one in explained] == comparison.requests.hit_tokens.tolist()
    lost = [one for one in explained if one["missed_tokens"]["evicted"]]
    assert lost
    assert all(one["evictions"] for one in lost)


def test_the_command_and_a_baseline(kvsim_cli):
    flags = "--sessions", "2,4", "--limit", 20, "--policy", "lru", "--jobs", 1
    assert "sessions/h" in kvsim_cli("compare", *flags, "--save-baseline", "b.json").out
    assert json.loads(kvsim_cli("check", "b.json", "--format", "json", "--jobs", 1).out)["passed"]


def test_a_trace_without_conversations_is_refused():
    with pytest.raises(kvsim.InputError, match=r"names no conversations.*--columns conversation=NAME"):
        run(trace_of([row([1])]), sessions=2)
