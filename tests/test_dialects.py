"""Times, --columns and scopes work alike in every format, and each format's dialects read as they are meant."""

import json

import numpy as np
import pandas as pd
import pytest

import kvsim
from helpers import SAMPLES, hits, write_rows

pytestmark = pytest.mark.one_build
PROMPTS = {
    "table": {"prompt_tokens": 33, "ids": [1, 2, 3], "block_size": 16},
    "mooncake": {"input_length": 33, "hash_ids": [1, 2, 3], "block_size": 16},
    "tokens": {"input_ids": list(range(33))},
    "lmcache": {"seq_len": 33, "chunk_hashes": ["a", "b"], "chunk_size": 16},
    "usage": {"input_tokens": 3, "cache_read_input_tokens": 30, "session_id": "s"},
}


@pytest.fixture
def read(tmp_path):
    return lambda rows, **options: kvsim.load_trace(write_rows(tmp_path / "t.jsonl", rows), **options)


def said(trace):
    return " ".join(trace.origin.notes + trace.origin.assumptions)


def sample(name):
    return list(map(json.loads, (SAMPLES / name).read_text().splitlines()))


@pytest.mark.parametrize("format", PROMPTS)
def test_a_times_name_gives_its_unit(read, format):
    names = {"arrival_ms": 3000, "arrival_time_ns": 3 * 10**9, "Time (s)": 3, "startTimeUnixNano": 3 * 10**9}
    for name, later in names.items():
        trace = read([PROMPTS[format] | {name: time} for time in (0, later)])
        assert (trace.origin.format, trace.duration_s) == (format, 3)
    assert read([PROMPTS[format] | {"created_at": f"2026-03-16 10:00:0{s}"} for s in (0, 3)]).duration_s == 3
    rows = [PROMPTS[format] | {"timestamp": 0, "meta": {"sentUs": time, "team": "red"}} for time in (0, 3 * 10**6)]
    trace = read(rows, columns="time=meta.sentUs,tenant=meta.team")
    assert (trace.duration_s, trace.attributes["tenant"].values()) == (3, ["red", "red"])


@pytest.mark.parametrize("format", PROMPTS)
def test_adapters_and_salts_have_their_own_blocks(read, format):
    for key in "lora_path", "lora_name", "cache_salt":
        rows = [PROMPTS[format] | {"timestamp": time, key: name} for time, name in enumerate(["a", "b", None, "a"])]
        assert hits(read(rows)) == [0, 0, 0, 32]
    rows = [PROMPTS[format] | {"timestamp": 0, "lora_request": {"lora_name": name}} for name in "aba"]
    assert hits(read(rows)) == [0, 0, 32]


def test_columns_takes_the_same_names_in_every_format(read):
    rows = [{"at": 2 * turn, "toks": list(range(33)), "n": 7, "chat": "c"} for turn in range(2)]
    trace = read(rows, columns="time=at,prompt_tokens=toks,output_tokens=n,conversation=chat")
    assert (trace.origin.format, hits(trace), trace.output_tokens[0], *trace.conversation) == (
        "tokens",
        [0, 32],
        7,
        0,
        0,
    )
    rows = [line | {"seen_s": -time, "chat": "c"} for time, line in enumerate(sample("dynamo.jsonl"), -9)]
    trace = read(rows, columns="time=seen_s,conversation=chat")
    assert (trace.duration_s, *trace.conversation) == (1, 0, 0)


def test_a_columns_name_gives_a_durations_unit(read):
    rows = [PROMPTS["table"] | {"session": "s", "wait_s": 1.5, "first_s": 0.25}] * 2
    trace = read(rows, columns="delay_ms=wait_s,ttft_ms=first_s")
    assert (trace.delay_ns[1], trace.attributes["ttft_ms"].values()) == (1_500_000_000, [250, 250])


def test_a_column_that_names_an_attribute_keeps_its_own_meaning(read):
    assert hits(read([PROMPTS["table"] | {"model": name} for name in "ab"], columns="tenant=model")) == [0, 0]


def test_of_several_times_one_is_chosen_and_named(read):
    trace = read(
        [PROMPTS["table"] | {"created_at": 9 * turn, "start_ms": 0, "arrival_ms": 500 * turn} for turn in (0, 1)]
    )
    assert (trace.duration_s, "are 'arrival_ms', and not 'created_at'" in said(trace)) == (0.5, True)


def test_an_unused_time_is_named(read):
    trace = read([PROMPTS["tokens"] | {"logged_at": 5, "meta": {"seen": "2026-03-16T10:00:00Z"}, "timeout": 9}])
    assert "without times, though it has 'logged_at', 'meta.seen'." in said(trace)
    assert "without times" not in said(read([PROMPTS["tokens"]]))


@pytest.mark.parametrize("key", ["request", "prompt_tokens", "timestamp"])
@pytest.mark.parametrize("wrap", [dict, json.dumps, lambda value: [value]])
def test_an_error_shows_no_header(read, key, wrap):
    with pytest.raises(kvsim.InputError) as error:
        read([{key: wrap({"headers": {"x-api-key": "secret"}})} | ({} if key == "request" else {"input_length": 9})])
    assert "secret" not in str(error.value)


def test_dynamos_rows_share_with_and_without_a_model(read):
    rows = sample("dynamo.jsonl")
    del rows[0]["event"]["request"]["model"]
    assert hits(read(rows)) == hits(read(rows[::-1])) == [0, 128]
    rows[0]["event"]["request"]["model"] = "other"
    assert hits(read(rows)) == [0, 0]


def test_dynamos_log_may_open_with_other_events(read):
    other = {"event": {"schema": "dynamo.request.trace.v1", "event_type": "request_payload", "payload": {}}}
    assert hits(read([other] * 20 + sample("dynamo.jsonl"))) == [0, 128]


def test_lmcaches_file_hash_log(read):
    rows = [
        {"timestamp": n, "lookup_id": f"r{n}", "chunk_hashes": list(ids)} for n, ids in enumerate(["ab", "", "abc"])
    ]
    trace = read(rows)
    assert (hits(trace), trace.attributes["request_id"].values()) == ([0, 512], ["r0", "r2"])
    assert read(rows, trace_block_size=64).prompt_tokens.tolist() == [128, 192]


@pytest.mark.parametrize("written", [list, np.array, repr])
def test_numpys_integers_in_a_csv(tmp_path, written):
    ids = [written(np.array(ids)) for ids in ([0, 1, 2], [5, 6, 7], [0, 1, 9])]
    pd.DataFrame({"prompt_tokens": 48, "ids": ids}).to_csv(tmp_path / "t.csv")
    assert hits(kvsim.load_trace(tmp_path / "t.csv")) == [0, 0, 32]


def test_an_array_that_numpy_cut_short_is_refused(tmp_path):
    pd.DataFrame({"prompt_tokens": 7 * 512, "ids": [np.arange(2000)]}).to_csv(tmp_path / "t.csv")
    with pytest.raises(kvsim.InputError, match=r"line 2: .*cut short"):
        kvsim.load_trace(tmp_path / "t.csv")


def test_aiperfs_times_are_in_ms_without_an_output_length(read):
    assert read([{"timestamp": time, "input_length": 9} for time in (0, 2000)]).duration_s == 2


def test_llmservingsim_needs_no_flags(read):
    rows = [{"input_toks": 33, "output_toks": 4, "arrival_time_ns": time} for time in (0, 2 * 10**9)]
    for more in {}, {"input_tok_ids": list(range(33)), "output_tok_ids": []}:
        trace = read([row | more for row in rows])
        assert (trace.duration_s, trace.output_tokens.tolist(), hits(trace)) == (2, [4, 4], [0, 32 * bool(more)])


def test_wekas_stop_reasons_and_closed_loop(read):
    def call(t, api_time, think_time, stop="tool_use"):
        return {
            "t": t,
            "in": 64,
            "out": 1,
            "hash_ids": [1],
            "api_time": api_time,
            "think_time": think_time,
            "stop": stop,
        }

    subagent = {"t": 20, "requests": [call(0, 4, 0)]}
    rows = [{"requests": [call(0, 7, 0), call(10, 5, 3), subagent, call(30, 1, 15, "end_turn")]}]
    assert read(rows).attributes["stop_reason"].values() == ["tool_use"] * 3 + ["end_turn"]
    assert (read(rows, closed_loop=True).delay_ns[1:] / 10**9).tolist() == [3, 5, 6]


def test_files_without_rows_stop_nothing_but_themselves(tmp_path):
    (tmp_path / "b.csv").write_text("time,prompt_tokens\n")
    (tmp_path / "c.csv").write_text("\n")
    with pytest.raises(kvsim.InputError, match="holds no requests"):
        kvsim.load_trace(tmp_path)
    (tmp_path / "a.csv").write_text("time,prompt_tokens\n0,5\n")
    assert all(words in said(kvsim.load_trace(tmp_path)) for words in ["empty", "b.csv", "c.csv"])
