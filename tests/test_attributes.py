"""Attributes are read from every format, stay with their request, and are saved."""

import json

import pandas as pd
import pyarrow.parquet
import pytest

import kvsim
from helpers import SAMPLES, row, trace_of, write_rows
from kvsim_traces.attributes import ATTRIBUTES, Declaration

ROWS = [
    row([1], at=30, priority=-2, kind="search"),
    row([2], at=10, priority=0),
    row([3], at=20, kind="chat"),
    row([1, 4], at=40, priority=7, kind="chat"),
]
SORTED = {"priority": [0, None, -2, 7], "kind": [None, "chat", "search", "chat"]}


def values(trace):
    return {name: attribute.values() for name, attribute in trace.attributes.items()}


def sample_rows(name):
    return [json.loads(line) for line in (SAMPLES / name).read_text().splitlines()]


def test_every_container_gives_the_same_attributes(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.rename(columns={"priority": "PRIORITY", "kind": "Request Type"}).to_parquet(tmp_path / "foreign.parquet")
    (tmp_path / "t.json").write_text(json.dumps(ROWS, indent=1))
    write_rows(tmp_path / "first.jsonl", ROWS)
    write_rows(tmp_path / "later.jsonl", ROWS[1:] + ROWS[:1])
    traces = [kvsim.load_trace(source, trace_block_size=16) for source in [frame, *tmp_path.iterdir()]]
    assert [values(trace) for trace in traces] == [SORTED] * 6
    assert len({trace.attributes_fingerprint() for trace in traces}) == 1


@pytest.mark.parametrize("name", ["aiperf.jsonl", "bailian.jsonl", "lmcache.jsonl", "dynamo.jsonl", "tokens.jsonl"])
def test_a_priority_is_read_in_any_format_and_leaves_the_fingerprint(tmp_path, name):
    plain = kvsim.load_trace(SAMPLES / name)
    trace = kvsim.load_trace(write_rows(tmp_path / name, [r | {"priority": -5} for r in sample_rows(name)]))
    assert values(trace)["priority"] == [-5] * len(plain)
    assert trace.fingerprint() == plain.fingerprint()
    assert trace.checksum() != plain.checksum()
    assert trace.attributes_fingerprint() != plain.attributes_fingerprint()


def test_a_request_inside_a_record_has_its_own_attributes(tmp_path, tokenizer):
    batch = [{"priority": 1, "body": {"prompt": "a", "priority": 2}}, {"priority": 1, "body": {"prompt": "b"}}]
    assert values(kvsim.load_trace(write_rows(tmp_path / "b", batch), tokenizer=tokenizer)) == {"priority": [2, 1]}
    call = {"in": 64, "out": 1, "hash_ids": [1], "type": "n"}
    subagent = {"t": 2, "priority": 3, "requests": [call | {"t": 3}]}
    weka = [{"priority": 1, "requests": [call | {"t": 0}, call | {"t": 1, "priority": 2}, subagent]}]
    assert values(kvsim.load_trace(write_rows(tmp_path / "w", weka))) == {
        "priority": [1, 2, 3],
        "kind": ["main", "main", "subagent"],
        "subagent": [None, None, "2"],
        "conversation_name": ["1"] * 3,
    }


def test_type_is_the_kind_in_bailian_alone():
    assert values(kvsim.load_trace(SAMPLES / "bailian.jsonl")) == {"kind": ["text"] * 3}
    other = trace_of([row([1], type="text")])
    assert (other.attributes, other.attributes_fingerprint()) == ({}, None)


def test_columns_names_an_attribute():
    rows = [row([1], rank=4, priority=9, type="image")]
    assert values(trace_of(rows, columns="priority=rank,kind=type")) == {"priority": [4], "kind": ["image"]}


def test_whole_numbers_as_people_write_them():
    written = ["-1,500", "\u22121 500", " -1500.0 ", -1500.0, "-1.500.000"]
    assert values(trace_of([row([1], priority=one) for one in written])) == {"priority": [-1500] * 4 + [-1_500_000]}


@pytest.mark.parametrize("value", ["high", 1.5, True, [1], 2**63, "1.000", float("inf")])
def test_a_priority_that_is_no_whole_number_gets_a_warning(value):
    trace = trace_of([row([1], priority="+3"), row([2], priority=value), row([3], priority=value)])
    assert values(trace) == {"priority": [3, None, None]}
    (note,) = trace.origin.notes
    assert note.startswith("Warning: ")
    assert f"line 2: priority is {value!r}" in note
    assert note.endswith(": 2.")


def test_attributes_stay_with_their_requests(tmp_path):
    bad = [row([5], priority="high") | {"input_length": -1}, row([6], priority=99) | {"timestamp": None}]
    trace = trace_of([*bad, *ROWS], skip_bad_rows=True)
    assert (values(trace), len(trace.origin.notes)) == (SORTED, 2)
    assert values(trace.head(1)) == {"priority": [0]}
    assert values(trace.take([3, 1])) == {"priority": [7, None], "kind": ["chat", "chat"]}
    files = [write_rows(tmp_path / f"{index}.jsonl", [one]) for index, one in enumerate(ROWS)]
    assert values(kvsim.load_trace(files, trace_block_size=16)) == SORTED


def test_mooncake_lines_hold_attributes(tmp_path):
    trace_of(ROWS).save(tmp_path / "t.jsonl")
    assert values(kvsim.load_trace(tmp_path / "t.jsonl")) == SORTED


def test_parquet_holds_text_as_codes(kvsim_cli, tmp_path):
    done = kvsim_cli("convert", write_rows(tmp_path / "t.jsonl", ROWS), "t.parquet", "--trace-block-size", 16)
    assert "0 for 'chat', 1 for 'search'" in done.err
    trace_of([row([1], at=5)]).save("plain.parquet")
    table, plain = map(pyarrow.parquet.read_table, ["t.parquet", "plain.parquet"])
    assert [json.loads(t.schema.metadata[b"kvsim"])["format_version"] for t in (table, plain)] == [2, 1]
    assert table["kind"].to_pylist() == [None, 0, 1, 0]
    assert "search" not in str(table.schema.metadata)
    assert values(kvsim.load_trace("t.parquet")) == SORTED | {"kind": [None, "0", "1", "0"]}
    assert values(kvsim.load_trace("t.parquet", "plain.parquet", "t.parquet")) == {
        "priority": [0, None, 0, None, None, -2, -2, 7, 7],
        "kind": [None, None, None, "0", "2", "1", "3", "0", "2"],
    }


def test_a_new_attribute_is_one_entry(monkeypatch, tmp_path):
    monkeypatch.setitem(ATTRIBUTES, "deadline_ms", Declaration(is_text=False, other_keys=("slo_ms",)))
    trace = trace_of([row([1], slo_ms=200), row([2], deadline_ms=50)])
    for name in "t.parquet", "t.jsonl":
        trace.save(tmp_path / name)
        assert values(kvsim.load_trace(tmp_path / name)) == {"deadline_ms": [200, 50]}
