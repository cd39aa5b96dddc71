"""Logs that hold only counts. The sharing that each should get is worked out by hand."""

import json
import random

import pandas as pd
import pytest

import kvsim
from helpers import SAMPLES, hits, write_rows
from test_saved_files import CSV_SPELLINGS, ENCODINGS, JSON_SPELLINGS, mutated, same

pytestmark = pytest.mark.one_build
NAMES = ["claude-code/garden.jsonl", "codex.jsonl", "tracelab.jsonl", "tracelab.csv", "usage.csv"]


def said(trace):
    return " ".join(trace.origin.notes + trace.origin.assumptions)


def shared(trace):
    """Each request's prompt, and how much of it was seen before."""
    return list(zip(trace.prompt_tokens.tolist(), trace.sharing()[0].tolist(), strict=True))


def at(second):
    return f"2026-03-16T10:{second // 60:02}:{second % 60:02}Z"


def usage(prompt, cached=0, output=10):
    counts = {"input_tokens": 2, "cache_creation_input_tokens": prompt - cached - 2, "output_tokens": output}
    return counts | {"cache_read_input_tokens": cached or None}


def turn(name, after, second, prompt, cached=0, model="large", **more):
    """A user line and the assistant line that answers it. `after` names the turn before."""
    common = {"sessionId": "s", "isSidechain": False} | more
    message = {"id": name, "role": "assistant", "model": model, "usage": usage(prompt, cached)}
    return [
        {"type": "user", "uuid": f"{name}?", "parentUuid": after, "timestamp": at(second)} | common,
        {"type": "assistant", "uuid": name, "parentUuid": f"{name}?", "timestamp": at(second + 1), "message": message}
        | common,
    ]


def read(tmp_path, *parts, **options):
    return kvsim.load_trace(write_rows(tmp_path / "log.jsonl", [line for part in parts for line in part]), **options)


def test_a_call_of_several_lines_has_its_largest_answer_and_its_attributes():
    trace = kvsim.load_trace(SAMPLES / "claude-code")
    assert trace.output_tokens.tolist() == [60, 20, 40, 25]
    assert {
        name: trace.attributes[name].values() for name in ("request_id", "kind", "stop_reason", "cached_tokens")
    } == {
        "request_id": ["m1", "m2", "m3", "m4"],
        "kind": ["main", "subagent", "subagent", "main"],
        "stop_reason": ["tool_use", "tool_use", "end_turn", "end_turn"],
        "cached_tokens": [0, 0, 317, 796],
    }


def test_a_compacted_history_shares_only_what_the_server_found(tmp_path):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "cut", "parentUuid": None, "sessionId": "s"}
    turns = turn("a", None, 0, 900), turn("b", "a", 5, 400, 100), [boundary], turn("c", "cut", 9, 500, 100)
    trace = read(tmp_path, *turns, turn("d", "c", 20, 1000))
    assert shared(trace) == [(900, 0), (400, 100), (500, 100), (1000, 500)]
    assert "compacted share only what the server had cached of it: 2" in said(trace)


def test_each_model_keeps_its_own_history(tmp_path):
    turns = turn("a", None, 0, 100), turn("b", "a", 5, 200, model="small"), turn("c", "b", 9, 300)
    assert shared(read(tmp_path, *turns)) == [(100, 0), (200, 0), (300, 100)]


def test_a_rewound_history_continues_the_call_that_it_links_to(tmp_path):
    turns = turn("a", None, 0, 100), turn("b", "a", 5, 200), turn("c", "a", 9, 300)
    assert shared(read(tmp_path, *turns)) == [(100, 0), (200, 100), (300, 100)]


def test_side_chains_in_one_file_are_told_apart_by_their_links(tmp_path):
    chains = [("x", None, 2, 200), ("y", None, 4, 300), ("x2", "x", 6, 400), ("y2", "y", 8, 500)]
    trace = read(
        tmp_path, turn("a", None, 0, 100), *(turn(*c, isSidechain=True) for c in chains), turn("b", "a", 12, 600)
    )
    assert shared(trace) == [(100, 0), (200, 0), (300, 0), (400, 200), (500, 300), (600, 100)]


def test_a_project_with_a_fork_an_error_and_other_files(tmp_path):
    first = turn("a", None, 0, 100)
    write_rows(tmp_path / "s.jsonl", [*first, *turn("b", "a", 5, 200), *turn("e", "b", 7, 2, model="<synthetic>")])
    write_rows(tmp_path / "fork.jsonl", [line | {"sessionId": "f"} for line in first + turn("c", "a", 9, 300)])
    write_rows(tmp_path / "titles.jsonl", [{"type": "a-new-kind", "title": "Ferns"}])
    (tmp_path / "sessions-index.json").write_text('{"version": 1}')
    trace = kvsim.load_trace(tmp_path)
    assert shared(trace) == [(100, 0), (200, 100), (300, 100)]
    assert all(words in said(trace) for words in ["counted once: 1", "<synthetic>", "sessions-index.json"])


def test_a_session_may_open_with_much_bookkeeping(tmp_path):
    assert shared(read(tmp_path, [{"type": "mode", "mode": "plan"}] * 20, turn("a", None, 0, 100))) == [(100, 0)]


def test_a_common_opening_can_be_assumed(tmp_path):
    turns = turn("a", None, 0, 40), turn("b", None, 3, 200, 64, sessionId="t"), turn("c", "a", 6, 300)
    assert "the opening of 1 first calls cached" in said(read(tmp_path, *turns))
    assert shared(read(tmp_path, *turns, assume_prefix=64)) == [(40, 0), (200, 40), (300, 64)]


def test_the_flags_for_conversations_still_act():
    path = SAMPLES / "usage.csv"
    assert hits(kvsim.load_trace(path, answers_recur=True)) == [0, 0, 656]
    assert kvsim.load_trace(path, assume_history=True).fingerprint() == kvsim.load_trace(path).fingerprint()
    assert kvsim.load_trace(path, trace_format="table").prompt_tokens.tolist() == [640, 320, 792]


def event(second, kind, **payload):
    return {"timestamp": at(second), "type": kind, "payload": payload}


def counts(prompt):
    return {"input_tokens": prompt, "cached_input_tokens": 0, "output_tokens": prompt // 100}


def count(second, last, total):
    info = {"last_token_usage": None if last is None else counts(last), "total_token_usage": counts(total)}
    return event(second, "event_msg", type="token_count", info=info)


def record(second, last, total):
    return event(
        second, "token_usage_record", usage=None if last is None else counts(last), thread_token_usage=counts(total)
    )


@pytest.mark.parametrize(
    "events",
    [
        [count(1, 100, 100), count(2, 100, 100), count(3, 300, 400), count(4, 0, 400)],
        [count(1, None, 100), count(3, None, 400)],
        [record(1, 100, 100), record(3, None, 400)],
        [record(1, 100, 100), count(1, 100, 100), record(3, 300, 400), count(3, 300, 400)],
        [count(1, 100, 100), record(1, 100, 700), count(3, 300, 400), record(3, None, 1000)],
    ],
)
def test_codex_counts_each_call_once(tmp_path, events):
    trace = read(tmp_path, [event(0, "session_meta", id="s")], events)
    assert (shared(trace), trace.output_tokens.tolist(), trace.duration_s) == ([(100, 0), (300, 100)], [1, 3], 2)


@pytest.mark.parametrize(
    "head",
    [
        [event(50, "session_meta", id="f", forked_from_id="s")],
        [event(50, "session_meta", id="f"), event(50, "session_meta", id="s")],
    ],
)
def test_a_codex_fork_continues_its_parent_and_a_look_alike_does_not(tmp_path, head):
    day = tmp_path / "2026" / "03" / "16"
    day.mkdir(parents=True)
    write_rows(day / "fork.jsonl", [*head, count(50, 100, 100), count(55, 200, 300)])
    write_rows(day / "parent.jsonl", [event(0, "session_meta", id="s"), count(1, 100, 100), count(9, 300, 400)])
    write_rows(day / "other.jsonl", [event(70, "session_meta", id="o"), count(71, 100, 100)])
    assert shared(kvsim.load_trace(tmp_path)) == [(100, 0), (300, 100), (200, 100), (100, 0)]
    assert "parent is not in the log" in said(kvsim.load_trace(day / "fork.jsonl"))


def test_codex_follows_models_and_compaction(tmp_path):
    events = [event(0, "turn_context", model="a"), count(1, 100, 100), event(2, "compacted"), count(3, 200, 300)]
    events += [event(4, "turn_context", model="b"), count(5, 300, 600), count(6, 400, 1000)]
    assert shared(read(tmp_path, events)) == [(100, 0), (200, 0), (300, 0), (400, 300)]


def test_tracelabs_wait_comes_after_its_row_in_any_order_of_the_rows():
    frame = pd.read_csv(SAMPLES / "tracelab.csv")
    trace = kvsim.load_trace(frame[::-1])
    assert (trace.arrival_ns // 10**6).tolist() == [0, 700, 4000]
    assert (trace.delay_ns.tolist(), hits(trace)) == ([-1, 700 * 10**6, -1], [0, 352, 0])
    assert kvsim.load_trace(frame.drop(columns="arrival_time")).origin.starts_are_drawn
    assert kvsim.load_trace(frame.drop(columns="tool_wait_after_ms"), think_s=2).delay_ns.max() == 2 * 10**9
    renamed = frame.rename(columns={"session_id": "chat"})
    assert hits(kvsim.load_trace(renamed, columns="conversation=chat")) == [0, 352, 0]
    assert "lack their first rounds" in said(kvsim.load_trace(frame.assign(session_id=[0, 1, 2])))


def test_three_counts_are_found_nested_flattened_or_renamed(tmp_path):
    rows = [
        {"ts": s, "session": "s", "usage": usage(*c)} for s, c in enumerate([(100,), (30,), (200, 100), (200, 198)])
    ]
    expected = [(100, 0), (30, 0), (200, 100), (200, 200)]  # the second is a call on the side
    flat = pd.json_normalize(rows)
    pd.DataFrame([row | {"usage": json.dumps(row["usage"])} for row in rows]).to_csv(tmp_path / "t.csv", index=False)
    for trace in read(tmp_path, rows), read(tmp_path, rows[::-1]), *map(kvsim.load_trace, [flat, tmp_path / "t.csv"]):
        assert shared(trace) == expected
    flat.columns = ["ts", "chat", "new", "written", "out", "found"]
    names = "input_tokens=new,cache_creation_input_tokens=written,cache_read_input_tokens=found,conversation=chat"
    assert shared(kvsim.load_trace(flat, columns=names)) == expected


def test_a_count_that_includes_the_cache_is_not_added_to(tmp_path):
    counted = usage(100, 60) | {"prompt_tokens": 100}
    for row in {"usage": counted}, {"prompt_tokens": 100, "cache_read_input_tokens": 60}:
        trace = read(tmp_path, [row])
        assert (trace.prompt_tokens.tolist(), trace.attributes["cached_tokens"].values()) == ([100], [60])


def test_random_histories_give_lanes_in_their_canonical_form():
    rng = random.Random(0)
    for _ in range(30):
        prompts = [rng.randint(4, 12) for _ in range(25)]
        rows = [
            {"time": n, "session": rng.randrange(3), "model": rng.choice("ab")} | usage(p, rng.randint(0, p - 2))
            for n, p in enumerate(prompts)
        ]
        trace = kvsim.load_trace(pd.DataFrame(rows), assume_prefix=rng.choice([0, 6]))
        assert trace.checksum() == trace.canonical().checksum()


@pytest.mark.parametrize("name", NAMES)
def test_files_as_people_save_them(tmp_path, name):
    text, spellings = (SAMPLES / name).read_text(), CSV_SPELLINGS if name.endswith(".csv") else JSON_SPELLINGS
    saved = {how: encode(text) for how, encode in ENCODINGS.items()}
    saved |= {how: spell(text).encode() for how, spell in spellings.items()}
    assert [how for how, data in saved.items() if not same(tmp_path, name, data)] == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (turn("b", "a", 5, 30_000_000)[1], "expected int <= 20000000"),
        (turn("b", "a", 5, 30_000_000, 15_000_000)[1], "the prompt has 30,000,000 tokens"),
        (turn("b", "a", 5, 9)[1] | {"timestamp": "2046-01-01T00:00:00Z"}, "10 years"),
        (turn("b", "a", 5, 9)[1] | {"more": json.loads("[" * 70 + "]" * 70)}, "nested deeper"),
    ],
)
def test_the_limits_hold(tmp_path, line, cause):
    with pytest.raises(kvsim.InputError, match=f"line 3: .*{cause}"):
        read(tmp_path, turn("a", None, 0, 100), [line])


@pytest.mark.parametrize("name", NAMES)
def test_fuzzing_finds_no_traceback(tmp_path, name):
    rng, refused = random.Random(name), 0
    for _ in range(150):
        (tmp_path / "t").write_bytes(mutated((SAMPLES / name).read_bytes(), rng))
        options = {"skip_bad_rows": rng.random() < 0.5, "answers_recur": rng.choice([None, True])}
        try:
            trace = kvsim.load_trace(tmp_path / "t", assume_prefix=rng.choice([0, 64]), **options)
        except kvsim.InputError:
            refused += 1
        else:
            assert sum(hits(trace)) <= trace.prompt_tokens.sum()
    assert refused


def test_a_named_column_goes_before_what_is_derived(tmp_path):
    trace = read(tmp_path, turn("a", None, 0, 100, cwd="/garden"), columns="tenant=cwd,kind=message.model")
    assert [trace.attributes[name].values() for name in ("tenant", "kind")] == [["/garden"], ["large"]]
