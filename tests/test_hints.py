"""Hints: how they are read and derived, the policies that follow them, and how their rows are told apart."""

import gc
import math
import random

import numpy as np
import pytest

import kvsim
from helpers import hits, needs_data, public_trace, random_rows, random_scheduler, row, run, trace_of
from kvsim_policies import POLICIES
from kvsim_policies.support import recent
from kvsim_traces.attributes import HINTS

HINTED = ["resume-time", "retention", "pause-ttl"]


def seen_hints(trace, **settings):
    """By request, the hints that a policy finds when the request ends, and the requests' table."""
    seen = {}

    class Reader(kvsim.Policy):
        def on_release(self, release):
            seen[release.request] = {key: value for key, value in release.info.attributes.items() if key in HINTS}

    _, requests = run(trace, Reader, jobs=1, **settings)
    return [seen[index] for index in sorted(seen)], requests


def pauses(trace, **settings):
    return [hints.get("resume_in_s") for hints in seen_hints(trace, **settings)[0]]


def with_random_hints(rows, seed):
    rng = random.Random(seed)
    return [
        one
        | {"session_id": rng.randrange(6), "stop_reason": rng.choice(["tool_use", "end_turn"])}
        | {"kind": rng.choice(["main", "subagent"]), "tenant": rng.choice("ab"), "is_last_turn": rng.random() < 0.1}
        | {"resume_in_s": rng.choice([None, rng.random()]), "retention_priority": rng.choice([None, 0, 50, 90])}
        | {"retention_s": rng.choice([None, rng.random()])}
        for one in rows
    ]


TURNS = [
    row([1], out=5, at=0, session_id="a"),
    row([2], out=5, at=1000, session_id="b"),
    row([1, 3], out=5, at=10_000, session_id="a"),
    row([1, 3, 4], out=5, at=40_000, session_id="a"),
]


def test_hints_are_read_under_their_keys_and_bad_ones_are_named():
    rows = [
        row([1], resume_in_s=2.5, is_last_turn=False, retention_priority=80, retention_s="60"),
        row([2], hints={"resume_in_s": 4}, last_turn="True", cache_priority=0, cache_ttl_s=1),
        row([3], resume_in_s=-1, is_last_turn="maybe"),
    ]
    trace = trace_of(rows)
    values = [trace.attributes[name].values() for name in HINTS]
    assert values == [[2.5, 4, None], [0, 1, None], [80, 0, None], [60, 1, None]]
    assert sum("is_last_turn is" in note or "resume_in_s is" in note for note in trace.origin.notes) == 2
    assert seen_hints(trace, speedup=2)[0][0] == dict(zip(HINTS, [1.25, 0, 80, 30], strict=True))


def test_exact_hints_are_the_true_pauses():
    trace, sequential = trace_of(TURNS), {"mode": "sequential", "hints": "resume"}
    assert pauses(trace, **sequential) == [10, None, 30, None]
    assert pauses(trace, **sequential, speedup=2, limit=3) == [5, None, 15]
    assert [hints["is_last_turn"] for hints in seen_hints(trace, hints="last-turn")[0]] == [0, 1, 0, 1]


@pytest.mark.parametrize("loop", ["open", "closed", "sessions"])
def test_in_serving_mode_they_count_from_the_end(loop):
    rows = [TURNS[0], *({**turn, "timestamp": None, "delay": 3000} for turn in TURNS[2:])]
    trace = trace_of(rows if loop != "open" else [TURNS[0], *TURNS[2:]])
    more = {"sessions": 1} if loop == "sessions" else {}
    seen, requests = seen_hints(trace, hints="resume", step_ms=100, speedup=2, **more)
    true_s = [(requests["arrival_ms"][turn + 1] - requests["finish_ms"][turn]) / 1000 for turn in (0, 1)]
    assert true_s == pytest.approx([4.5, 14.5] if loop == "open" else [1.5, 1.5], abs=0.11)
    assert [hints["resume_in_s"] for hints in seen[3 if more else 0 :] if "resume_in_s" in hints][:2] == pytest.approx(
        true_s, abs=0.01
    )


def test_without_conversations_the_next_turn_is_the_next_extension():
    prompts = [([1, 2, 9], 40), ([1, 5], 32), ([1, 2, 3], 48), ([1, 2, 3], 48), ([1, 2, 3, 4], 64), ([1, 6], 32)]
    trace = trace_of([row(ids, tokens, at=1000 * n * n) for n, (ids, tokens) in enumerate(prompts)])
    assert pauses(trace, mode="sequential", hints="resume") == [4, None, 5, 7, None, None]


def test_a_subagent_has_turns_of_its_own():
    rows = [row([1], at=0), row([2], at=1000, subagent="x"), row([2, 3], at=3000, subagent="x"), row([1, 4], at=7000)]
    trace = trace_of([one | {"session_id": "a"} for one in rows])
    assert pauses(trace, mode="sequential", hints="resume") == [7, 2, None, None]


def test_the_error_is_a_lognormal_factor():
    trace = trace_of([row([1], at=1000 * n, session_id="a") for n in range(600)])
    powers = np.log(pauses(trace, mode="sequential", hints="resume:error=3")[:-1]) / math.log(3)
    assert abs(powers.mean()) < 0.15
    assert abs(powers.std() - 1) < 0.1


@pytest.mark.parametrize("value", ["resum", "resume:error=0.5", "resume:noise=2", "last-turn:error=2"])
def test_a_bad_value_is_refused(value):
    with pytest.raises(kvsim.InputError, match="--hints"):
        kvsim.compare(hints=value)


def survivor(policy, first, second, at_s):
    """Which of two prompts, from 0 s and 1 s, is left when a third makes room."""
    rows = [row([1], 16, **first), row([2], 16, at=1000, **second), row([3], 16, at=1000 * at_s)]
    found = [hits(trace_of([*rows, row([n, 9], 17, at=1000 * at_s)]), policy, 2)[-1] for n in (1, 2)]
    return {(16, 0): "first", (0, 16): "second"}[tuple(found)]


@pytest.mark.parametrize(
    ("policy", "first", "second", "at_s", "left"),
    [
        ("resume-time", {}, {}, 2, "second"),
        ("resume-time", {"resume_in_s": 10}, {"resume_in_s": 100}, 2, "first"),
        ("resume-time", {"resume_in_s": 10}, {"resume_in_s": 100}, 39, "first"),  # 2 x 29 s late, against 62 s to go
        ("resume-time", {"resume_in_s": 10}, {"resume_in_s": 100}, 41, "second"),
        ("resume-time", {"resume_in_s": 9999}, {"is_last_turn": True}, 2, "first"),
        ("retention", {"retention_priority": 36}, {}, 50, "first"),
        ("retention", {}, {"retention_priority": 34}, 50, "first"),
        ("retention", {"retention_priority": 90, "retention_s": 10}, {}, 9, "first"),
        ("retention", {"retention_priority": 90, "retention_s": 10}, {}, 11, "second"),
        ("retention", {"retention_s": 10}, {}, 9, "first"),
    ],
)
def test_who_is_evicted(policy, first, second, at_s, left):
    assert survivor(policy, first, second, at_s) == left


def test_pause_ttl_learns_which_stop_reason_returns():
    """Each second brings an answer that nobody follows up, and every tenth a tool's call that returns 6 s later."""
    rows = [row([n], at=1000 * n, stop_reason="end_turn") for n in range(400)]
    for n in range(0, 390, 10):
        rows += [row([1000 + n], at=1000 * n + 1, stop_reason="tool_use")]
        rows += [row([1000 + n, 1], 17, at=1000 * n + 6001, stop_reason="end_turn")]
    rows.sort(key=lambda one: one["timestamp"])
    assert sum(hits(trace_of(rows), "lru", 6)) == 0
    assert sum(hits(trace_of(rows), "pause-ttl", 6)) >= 16 * 30  # of 39 returns; the first few teach it
    assert sum(hits(trace_of([one | {"stop_reason": "stop"} for one in rows]), "pause-ttl", 6)) == 0


@pytest.mark.one_build
@pytest.mark.parametrize("policy", [name for name in POLICIES if name not in ("belady", "marconi")])
def test_appending_requests_changes_no_earlier_result(policy):
    """Every attribute is there, and the later requests bring texts and hints that the earlier ones lack."""
    rows = with_random_hints(random_rows(3, 70), 3)
    rows[45:] = [one | {"tenant": "late", "stop_reason": "length", "priority": 1} for one in rows[45:]]
    short, long = trace_of(rows[:45], 8, answers_recur=False), trace_of(rows, 8, answers_recur=False)
    assert hits(short, policy, 30, block_size=4) == hits(long, policy, 30, block_size=4)[:45]
    before, after = (run(trace, policy, 30, block_size=4, step_ms=1)[1] for trace in (short, long))
    over = [index for index in range(45) if before["finish_ms"][index] < after["arrival_ms"][45]]
    assert len(over) > 30
    for column in ("hit_tokens", "finish_ms"):
        assert [before[column][index] for index in over] == [after[column][index] for index in over]


def test_nor_under_marconis_engine():
    rng, histories, rows = random.Random(0), [[agent] for agent in range(6)], []
    for turn in range(70):
        history = rng.choice(histories)
        rows.append({"timestamp": 1000 * turn, "input_tokens": [*history, 8], "output_tokens": [7, 7]})
        history += [8, 7, 7]
    rows = with_random_hints(rows, 3)
    short, long, roomy = (
        hits(trace_of(part, 1), "marconi", blocks, engine="marconi")
        for part, blocks in ((rows[:45], 1000), (rows, 1000), (rows[:45], 10_000))
    )
    assert short == long[:45]
    assert 0 < sum(short) < sum(roomy)


TIERS = [
    {"cpu_capacity": "90blocks"},
    {"cpu_capacity": "90blocks", "cpu_chunk_blocks": 2, "replicas": 2, "cpu_shared": True},
    {"cpu_capacity": "60blocks", "transfer_steps": 2, "cpu_policy": "vllm-arc"},
    {"cpu_capacity": "20blocks", "disk_capacity": "200blocks", "disk_latency_ms": 20, "preemption": "swap"},
    {"cpu_capacity": "90blocks", "cpu_write": "back", "replicas": 2},
]


@pytest.mark.parametrize("seed", range(15))
def test_jumping_equals_stepping_with_hints_and_prefetch(seed):
    policy, derived = HINTED[seed % 3], seed % 2 and seed % 3 != 1
    rows = with_random_hints(random_rows(seed, 50), seed)
    settings = {"block_size": 4, "step_ms": 1, "cpu_policy": policy, "prefetch_s": 0.01, **TIERS[seed % 5]}
    settings |= random_scheduler(seed) | {"hints": "resume:error=2" if derived else None}
    jumped, stepped = (run(trace_of(rows, 8), policy, 32, decode_jump=jump, **settings) for jump in (True, False))
    assert jumped == stepped


@pytest.mark.parametrize("model", ["gpt-oss-120b", "qwen3-next-80b"])
def test_hints_pay_on_layer_groups(model):
    settings = {"model": model, "tp": 4, "limit": 300, "hints": "resume", "jobs": 1}
    rates = kvsim.compare(kvsim.generate("agent", requests=400), ["lru", "resume-time"], "1GiB", **settings).summary
    assert rates["hit_rate"][1] > rates["hit_rate"][0] + 0.01


@pytest.mark.parametrize("rules", [{}, {"tier_rules": "modelled"}, {"cpu_capacity": 0, "disk_capacity": "9GiB"}])
def test_a_prefetch_takes_the_load_out_of_the_time_to_first_token(rules):
    """A long prompt is pushed out by another, and returns when it said that it would."""
    long = list(range(2000))
    rows = [row(long, resume_in_s=20), row(range(5000, 7100), at=10_000), row([*long, 9999], at=21_500)]
    (plain, waited), (ahead, ready) = (
        run(trace_of(rows), "lru", 2100, prefetch_s=lead_s, **{"cpu_capacity": "9GiB"} | rules) for lead_s in (None, 1)
    )
    assert plain["hit_tokens"] == ahead["hit_tokens"] == ahead["gpu_hit_tokens"] == ahead["prefetched_tokens"] == 32_000
    assert plain["gpu_hit_tokens"] == 0
    assert plain["swap_in_bytes"] == ahead["swap_in_bytes"]
    copy_ms = plain["swap_in_bytes"] / 64e9 * 1000  # at the full speed of PCIe 5
    assert waited["first_token_ms"][2] - ready["first_token_ms"][2] > copy_ms


def test_a_prefetch_is_called_off_once_the_conversation_is_back():
    rows = [row([1, 2], resume_in_s=20, session_id="a"), row([3, 4, 5], at=10_000, session_id="a")]
    rows += [row([6], at=60_000)]
    assert run(trace_of(rows), "lru", 3, cpu_capacity="1GiB", prefetch_s=1)[0]["prefetched_tokens"] == 0
    rows[1]["session_id"] = "b"
    assert run(trace_of(rows), "lru", 3, cpu_capacity="1GiB", prefetch_s=1)[0]["prefetched_tokens"] == 32


@pytest.mark.one_build
@pytest.mark.parametrize("policy", HINTED)
def test_memory_stays_bounded(policy, monkeypatch):
    monkeypatch.setattr(recent, "MOST_ENTRIES", 50)
    module, name = POLICIES[policy].split(":")
    sizes = []

    class Watched(getattr(__import__(module, fromlist=[name]), name)):
        def on_release(self, release):
            super().on_release(release)
            if release.request == 1499:
                sizes.extend(len(part) for part in gc.get_referents(vars(self)) if isinstance(part, list | dict))

    hints = {"resume_in_s": 1e6, "retention_s": 1e6}
    hits(trace_of([row([n], at=n, session_id=n, kind=f"k{n}", **hints) for n in range(1500)]), Watched, 20, jobs=1)
    assert 0 < max(sizes) < 400


def test_rows_with_derived_hints_are_labelled_and_never_crowned(tmp_path, kvsim_cli):
    flags = "--policy lru,resume-time --hints resume --mode sequential --limit 400 --capacity 4GiB --jobs 1"
    result = kvsim.compare(None, "lru,resume-time", "4GiB", hints="resume", mode="sequential", limit=400, jobs=1)
    assert [one["derived_hints"] for one in result.to_dict()["results"]] == [None, "resume"]
    assert "derived from the trace's future: resume-time with resume" in repr(result)
    header, lru, hinted = kvsim_cli("compare", *flags.split(), "--format", "csv").out.splitlines()
    assert header.startswith("policy,derived_hints,")
    assert lru.startswith("lru,,")
    assert ",resume," in hinted
    result.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "<h1>Sending hints would be worth" in page
    assert "best online policy" not in page


def test_hints_without_a_reader_and_a_reader_without_hints_are_warned_of():
    def warnings(trace, policy, **settings):
        notes = kvsim.compare(trace, policy, mode="sequential", jobs=1, **settings).notes
        return " ".join(note for note in notes if note.startswith("Warning"))

    plain, hinted = trace_of(TURNS), trace_of([turn | {"resume_in_s": 1} for turn in TURNS])
    assert "resume-time goes by resume_in_s" in warnings(plain, "resume-time")
    assert "no policy here reads --hints retention" in warnings(plain, "lru,pause-ttl", hints="retention")
    assert "no policy here reads the trace's hints" in warnings(hinted, "lru")
    assert not warnings(hinted, "lru,resume-time")
    assert not warnings(plain, "lru,resume-time", hints="none,resume")


@needs_data
@pytest.mark.one_build
@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ({"mode": "sequential", "capacity": "30GiB,60GiB,120GiB"}, 0.5),
        ({"capacity": "120GiB", "tp": 2, "speedup": 0.3}, 0.45),
    ],
)
def test_rough_hints_close_much_of_the_gap_on_agents(settings, least):
    result = kvsim.compare(
        public_trace("weka"), "lru,resume-time,belady", hints="resume:error=2", block_size=64, jobs=1, **settings
    )
    rates = result.summary.pivot(index="capacity_blocks", columns="policy", values="hit_rate")
    assert ((rates["resume-time"] - rates["lru"]) / (rates["belady"] - rates["lru"])).min() >= least
