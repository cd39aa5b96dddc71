"""Logs as other producers spell them, and --columns where requests are nested."""

import pytest

import kvsim
from helpers import write_rows
from kvsim_traces.reading import collector

ASK = {"role": "user", "content": "a b"}
ANSWER = {"role": "assistant", "content": "c"}


@pytest.fixture
def read(tmp_path):
    return lambda rows, **options: kvsim.load_trace(write_rows(tmp_path / "log.jsonl", rows), **options)


def test_a_proxys_log_keeps_only_calls_that_were_served(read):
    response = {"id": "r1", "usage": {"prompt_tokens": 9}}
    call = {"request": {"method": "POST", "body": {"messages": [ASK]}}, "response": response}
    trace = read([{"request": {"method": "GET", "body": None}}, call, call | {"status_code": 429}])
    assert trace.attributes["request_id"].values() == ["r1"]


def test_a_row_that_is_its_own_response_brings_its_history(read, tokenizer):
    rows = [{"id": "r0", "input": "a b", "output": [ANSWER]}, {"input": "a b", "previous_response_id": "r0"}]
    plain = read([{"messages": [ASK]}, {"messages": [ASK, ANSWER, ASK]}], tokenizer=tokenizer)
    assert read(rows, tokenizer=tokenizer).prompt_tokens.tolist() == plain.prompt_tokens.tolist()


def test_a_conversations_time_is_that_of_its_first_turn(read, tokenizer):
    rows = [{"at_ms": at_ms, "conversation": [ASK, ANSWER] * 2} for at_ms in (0, 60_000)]
    trace = read(rows, tokenizer=tokenizer, columns="time=at_ms", think_s=2)
    assert (trace.arrival_ns / 1e9).tolist() == [0, 2, 60, 62]


def test_columns_reach_nested_requests(read):
    spans = [{"t_ms": 500 * n, "attributes": {"gen_ai.usage.input_tokens": 9, "app.team": f"t{n}"}} for n in range(2)]
    trace = read([{"spans": spans}], columns="time=t_ms,tenant=attributes.app.team")
    assert (trace.attributes["tenant"].values(), trace.arrival_ns[-1]) == (["t0", "t1"], 5 * 10**8)
    weka = {"requests": [{"t": 0, "in": 64, "out": 1, "hash_ids": [1], "type": "n"}]}
    assert read([weka], columns="kind=type").attributes["kind"].values() == ["n"]
    with pytest.raises(kvsim.InputError, match="no request in it has 'nope'"):
        read([weka], columns="kind=nope")


def test_a_benchmark_needs_no_ttfts_and_takes_columns(read):
    run = {"input_lens": [10, 20], "output_lens": [1, 2], "start_times": [7.5, 5], "who": ["a", "b"]}
    trace = read([run], columns="tenant=who")
    assert (trace.prompt_tokens.tolist(), trace.attributes["tenant"].values()) == ([20, 10], ["b", "a"])


def test_warnings_name_what_is_odd_and_quote_no_object(read):
    notes = " ".join(read([{"prompt_tokens": 4, "cached_tokens": 900, "user": {"key": "secret"}}]).origin.notes)
    assert "cached more tokens" in notes
    assert "tenant is an object" in notes
    assert "secret" not in notes


def test_token_ids_are_worded_by_a_tokenizer(read, tokenizer):
    import transformers

    wording = read([{"input_ids": [3, 4]}], tokenizer=tokenizer).prompts.wording
    assert wording.decode([3, 4]) == transformers.AutoTokenizer.from_pretrained(tokenizer).decode([3, 4])
    assert wording.decode([2**40]) == str(2**40)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_can_be_switched_off(read, monkeypatch, progress):
    shown = []
    monkeypatch.setattr(collector.ProgressMeter, "update", lambda _, fraction: shown.append(fraction))
    read([{"request": {"prompt": [1, 2]}}], progress=progress)
    assert bool(shown) == progress


def test_the_arrival_is_the_best_named_time_of_any_layer(read):
    rows = [{"created_at": 9, "request": {"timestamp_ms": ms, "prompt": [1]}} for ms in (0, 500)]
    assert read(rows).arrival_ns.tolist() == [0, 5 * 10**8]


def test_token_ids_win_over_the_text_beside_them(read, tokenizer):
    assert read([{"prompt": "a", "prompt_token_ids": [1, 2, 3]}], tokenizer=tokenizer).prompt_tokens.tolist() == [3]
