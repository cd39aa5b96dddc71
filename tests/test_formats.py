"""Each format's sample, and the traps of each, worked out on paper."""

import numpy as np
import pandas as pd
import pytest

import kvsim
from helpers import DATA, SAMPLES, hits, needs_data, public_trace, row, trace_of, write_rows
from kvsim_traces.formats import FORMATS
from kvsim_traces.formats.text.base import TextFormat
from kvsim_traces.inspection import statistics

# The format, the span in seconds, and each request's hit tokens in 16-token blocks.
EXPECTED = {
    "aiperf.jsonl": ("mooncake", 2.5, [0, 512, 1024]),
    "bailian.jsonl": ("bailian", 40.5, [0, 16, 32]),
    "ragpulse": ("ragpulse", 604_794, [0, 288, 400]),
    "lmcache.jsonl": ("lmcache", 4, [0, 0, 0, 512]),
    "dynamo.jsonl": ("dynamo", 1.5, [0, 128]),
    "tokens.jsonl": ("tokens", 6.5, [0, 32]),
    "azure.csv": ("azure", 3.5, [0, 0, 0]),
    "vidur.csv": ("vidur", 3.5, [0, 0, 0]),
    "burstgpt.csv": ("burstgpt", 50, [0, 0, 0, 0]),
    "table.csv": ("table", 4, [0, 16, 32]),
    "claude-code": ("claude-code", 20, [0, 0, 320, 800]),
    "codex.jsonl": ("codex", 8, [0, 640]),
    "tracelab.jsonl": ("tracelab", 50, [0, 640, 800]),
    "tracelab.csv": ("tracelab-csv", 4, [0, 352, 0]),
    "usage.csv": ("usage", 12, [0, 0, 640]),
    "vllm-bench.json": ("vllm-bench", 6, [0] * 24),
    "sglang-bench.jsonl": ("sglang-bench", 0, [0] * 4),
    "weka/first.json": ("weka", 30, [0, 0, 64, 128]),
}


def said(trace):
    return " ".join(trace.origin.notes + trace.origin.assumptions)


@pytest.mark.parametrize("name", EXPECTED)
def test_samples(name):
    trace = kvsim.load_trace(SAMPLES / name)
    assert (trace.origin.format, trace.duration_s, hits(trace)) == EXPECTED[name]


def test_every_format_has_a_sample():
    of_text = {name for name, format in FORMATS.items() if issubclass(format, TextFormat)}
    assert {format for format, _, _ in EXPECTED.values()} | of_text == set(FORMATS)


@needs_data
@pytest.mark.one_build
@pytest.mark.parametrize(
    ("name", "requests", "tokens", "hit_tokens"),
    [
        ("conversation_trace.jsonl.gz", 12_031, 144_793_823, 54_063_104),
        ("synthetic_trace.jsonl.gz", 3_993, 61_194_628, 39_802_880),
        ("bailian_traceA_sessions24.jsonl.gz", 24, 23_942, 15_456),
        ("bailian_traceB_head42.jsonl.gz", 42, 33_680, 11_648),
        ("weka", 4_469, 446_105_146, 422_703_616),
        ("ragpulse", 7_106, 20_917_099, 6_574_248),
        ("AzureLLMInferenceTrace_code.csv.gz", 8_819, 18_059_974, 0),
        ("AzureLLMInferenceTrace_conv.csv.gz", 19_366, 22_361_870, 0),
        ("vidur_splitwise_code.csv.gz", 8_819, 18_059_974, 0),
        ("burstgpt3_rows24.csv.gz", 24, 11_405, 0),
    ],
)
def test_public_traces(name, requests, tokens, hit_tokens):
    trace = public_trace(name)
    found = statistics(trace, trace.origin.block_size or 1)["ceiling_hit_tokens"]
    assert (len(trace), trace.prompt_tokens.sum(), found) == (requests, tokens, hit_tokens)


@needs_data
def test_azure_and_vidur_hold_the_same_arrivals():
    azure, vidur = public_trace("AzureLLMInferenceTrace_code.csv.gz"), public_trace("vidur_splitwise_code.csv.gz")
    assert np.abs(azure.arrival_ns - vidur.arrival_ns).max() <= 1000


@needs_data
def test_ragpulse_finds_its_side_files():
    alone = kvsim.load_trace(DATA / "traces/ragpulse/0_trace.jsonl.gz")
    assert alone.fingerprint() == public_trace("ragpulse").fingerprint()


def weka(*requests, scope="local"):
    return {"block_size": 64, "hash_id_scope": scope, "requests": list(requests)}


def call(t):
    return {"t": t, "in": 130, "out": 0, "hash_ids": [1, 2]}


@pytest.mark.parametrize(("scope", "expected"), [("local", 0), ("global", 128)])
def test_weka_scopes(scope, expected):
    assert sum(hits(trace_of([weka(call(0), scope=scope)] * 2, None))) == expected


@pytest.mark.parametrize(
    ("inner", "options", "reading", "arrivals_s"),
    [
        ([0, 15], {}, "relative", [10, 25]),
        ([10, 25], {}, "absolute", [10, 25]),
        ([10, 25], {"subagent_times": "relative"}, "relative", [20, 35]),
    ],
)
def test_weka_subagent_times(inner, options, reading, arrivals_s):
    trace = trace_of([weka({"t": 10, "type": "subagent", "requests": list(map(call, inner))})], None, **options)
    assert ((trace.arrival_ns / 1e9).tolist(), reading in said(trace)) == (arrivals_s, True)


def test_weka_overlap_is_seeded():
    prints = [kvsim.load_trace(SAMPLES / "weka", seed=seed).fingerprint() for seed in (1, 1, 2)]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize(("turns", "tokens", "hit_tokens"), [("whole", 96, 0), ("increments", 144, 32)])
def test_whole_prompts_or_increments(turns, tokens, hit_tokens):
    trace = trace_of([row([1, 2], out=16, session_id="s"), row([3, 4, 5, 6], at=9, session_id="s")], turns=turns)
    assert (trace.prompt_tokens.sum(), sum(hits(trace))) == (tokens, hit_tokens)
    assert f"Rows are {turns}" in str(kvsim.compare(trace, "lru"))


def test_the_same_numbers_in_two_units():
    rows = [row([1]), row([2], at=3000)]
    bailian = [r | {"chat_id": index, "parent_chat_id": -1} for index, r in enumerate(rows)]
    assert "times in ms): 2 requests, 32 prompt tokens, 3 s" in str(kvsim.compare(trace_of(rows), "lru"))
    assert "times in s): 2 requests, 32 prompt tokens, 3,000 s" in str(kvsim.compare(trace_of(bailian), "lru"))


@pytest.mark.parametrize("times", [(1750000000, 1750000002), ("1750000000000000001", "1750000002000000001")])
def test_times_since_1970_show_their_unit(times):
    trace = trace_of([row([1], at=at) for at in times])
    assert (trace.duration_s, "since 1970" in said(trace)) == (2, True)


@pytest.mark.parametrize("named", [{}, {"session_id": "s"}])
@pytest.mark.parametrize(("recur", "expected", "words"), [(None, 32, "not assumed to recur"), (True, 64, "s recur")])
def test_answers_recur(recur, expected, words, named):
    trace = trace_of([row([1, 2], out=33, **named), row(range(1, 7), 81, at=9000, **named)], answers_recur=recur)
    result = kvsim.compare(trace, "lru", mode=["sequential", "serving"])
    assert (result.summary["hit_tokens"].tolist(), words in str(result)) == ([expected] * 2, True)


def test_a_shared_opening_is_no_earlier_turn():
    rows = [row([1, 2, 3]), row([1, 4], 20, out=40), row([1, 5, 6, 7, 8], 79)]
    assert hits(trace_of(rows, answers_recur=True)) == [0, 16, 16]


def test_known_answers_can_be_ruled_out():
    assert hits(kvsim.load_trace(SAMPLES / "tokens.jsonl", answers_recur=False)) == [0, 16]


def test_the_size_of_an_id():
    rows = [row([1, 2], 1024), row([1, 2, 3], 1124), row([9], 100)]
    with pytest.raises(kvsim.InputError, match=r"line 1: 2 ids do not fit 1,024 tokens.*--trace-block-size 512"):
        trace_of(rows, 16)
    found = trace_of([row([1, 2], 100), row([1, 2, 3], 129)], None)
    assert (found.origin.block_size, "stands for 64 tokens" in said(found)) == (64, True)
    with pytest.raises(kvsim.InputError, match="no one size fits"):
        trace_of([row(range(10), 100), row(range(10), 1000), row(range(10), 5000)], None)
    with pytest.raises(kvsim.InputError, match="line 4: 1 ids do not fit 900 tokens"):
        trace_of([*rows, row([4], 900)], None)


def test_a_quoted_id_is_the_same_wherever_it_stands():
    wide = str(2**60)  # a JavaScript writer quotes only the integers that a double cannot hold
    assert hits(trace_of([row([1, wide]), row([1, wide, 3])])) == [0, 32]


def test_ids_of_any_kind_stay_apart():
    ids = [2**64 - 1, 2**64 - 2, -1, 2**100, 2**100 + 1, "0x1f", "1f", "007", 7]
    assert hits(trace_of([row([id, 0]) for id in [*ids, "7"]])) == [0] * len(ids) + [16]


@pytest.mark.parametrize("key", ["model", "cache_salt"])
def test_models_and_salts_never_share(key):
    assert hits(trace_of([row([1, 2], **{key: name}) for name in "aba"])) == [0, 0, 16]


def test_files_are_merged_by_time_with_their_ids_apart(tmp_path):
    paths = [write_rows(tmp_path / f"{at}.jsonl", [row([1, 2], 600, at=at)]) for at in (5, 1)]
    (tmp_path / "README.md").write_text("Not a trace.")
    assert hits(kvsim.load_trace(paths)) == [0, 0]
    assert hits(kvsim.load_trace(tmp_path, id_scope="global")) == [0, 592]
    assert "README.md" in said(kvsim.load_trace(tmp_path))
    with pytest.raises(kvsim.InputError, match="is in the bailian format"):
        kvsim.load_trace(paths[0], SAMPLES / "bailian.jsonl")


def test_lengths_carry_no_sharing_unless_it_is_assumed():
    path = SAMPLES / "burstgpt.csv"
    assert "shows no sharing" in said(kvsim.load_trace(path))
    history, prefix = kvsim.load_trace(path, assume_history=True), kvsim.load_trace(path, assume_prefix=40)
    assert (hits(history), hits(prefix)) == ([0, 0, 0, 64], [0, 0, 0, 32])  # the third has another model
    assert all("assumed, not observed" in said(trace) for trace in (history, prefix))


def test_a_data_frame_with_names_of_its_own(tmp_path):
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2024-01-01 00:00:00", "2024-01-01 00:00:02"]),
            "size": [32, 40],
            "output_tokens": [3, 4],
            "blocks": [np.array([2**64 - 1, 2], np.uint64), np.array([2**64 - 1, 2, 3], np.uint64)],
        }
    )
    frame.to_parquet(tmp_path / "foreign.parquet")
    for source in (frame, tmp_path / "foreign.parquet"):
        trace = kvsim.load_trace(source, columns={"time": "when", "prompt_tokens": "size", "ids": "blocks"})
        assert (trace.duration_s, hits(trace)) == (2, [0, 32])
    frame.loc[1, "output_tokens"] = np.nan
    with pytest.raises(kvsim.InputError, match="DataFrame, row 2: the output length is missing"):
        kvsim.load_trace(frame, columns="prompt_tokens=size")


@pytest.mark.one_build
def test_openai_batch(tokenizer):
    trace = kvsim.load_trace(SAMPLES / "openai_batch.jsonl", tokenizer=tokenizer)
    assert (trace.prompt_tokens.tolist(), hits(trace, block_size=1)) == ([28, 28], [0, 25])
    assert trace.output_tokens.tolist() == [0, 0]  # a limit is no length
    with pytest.raises(kvsim.InputError, match="pass --tokenizer"):
        kvsim.load_trace(SAMPLES / "openai_batch.jsonl")


@pytest.mark.one_build
def test_chat_logs(tokenizer):
    question = [{"role": "user", "content": [{"type": "text", "text": "Which bird"}, {"type": "image_url"}]}]
    rows = [
        {
            "timestamp": f"2024-01-01T00:00:0{at}Z",
            "request": {"messages": question, **more},
            "response": {"usage": usage},
        }
        for at, more in enumerate([{}, {"tools": [{"type": "function"}]}, {"cache_salt": "x"}, {}])
        for usage in [{"completion_tokens": 7}]
    ]
    trace = trace_of(rows, None, tokenizer=tokenizer)
    assert (trace.prompt_tokens.tolist(), hits(trace, block_size=1)) == ([5, 6, 5, 5], [0, 0, 0, 4])
    assert (trace.duration_s, trace.output_tokens.sum(), "not text" in said(trace)) == (3, 28, True)


@pytest.mark.one_build
def test_sharegpt(tokenizer):
    trace = kvsim.load_trace(SAMPLES / "sharegpt.json", tokenizer=tokenizer, think_s=5)
    assert (trace.prompt_tokens.tolist(), trace.output_tokens.tolist()) == ([17, 31], [8, 2])
    assert (hits(trace, block_size=1), trace.delay_ns.tolist()) == ([0, 24], [-1, 5 * 10**9])


def test_a_unit_in_a_columns_name_is_believed(tmp_path):
    (tmp_path / "ns.csv").write_text("arrival_ns,prompt_tokens\n1500000000000000,5\n1500010000000000,5\n")
    assert kvsim.load_trace(tmp_path / "ns.csv").duration_s == 10
    assert kvsim.load_trace(tmp_path / "ns.csv", columns="time=arrival_ns").duration_s == 10
    with pytest.raises(kvsim.InputError, match="has its times in ns"):
        kvsim.load_trace(SAMPLES / "table.csv", tmp_path / "ns.csv")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("table.csv", {"columns": "salt=conversation"}, "unknown field in --columns"),
        ("table.csv", {"assume_history": True}, "has ids"),
        ("bailian.jsonl", {"id_scope": "conversation"}, "alike throughout a file"),
        ("v1.parquet", {"turns": "increments"}, "already converted"),
    ],
)
def test_options_that_cannot_act(name, options, message):
    with pytest.raises(kvsim.InputError, match=message):
        kvsim.load_trace(SAMPLES / name, **options)
