"""A request's id, tenant, conversation and stop reason: how they are read, seen and stored."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import kvsim
from helpers import row, trace_of, write_rows
from kvsim.results.gate.baseline import read_baseline
from kvsim_traces.reading.attribute_reader import AttributeReader
from kvsim_traces.reading.ledger import Ledger

REASONS = ["tool_use", "end_turn", None, "secret-reason"]
ROWS = [
    row([n, 100 + n], at=n, id=f"secret-{n}", user=f"secret-{n % 2}", finish_reason=REASONS[n % 4])
    | {"session_id": f"secret-{n % 3}", "output_length": 40, "usage": {"prompt_tokens_details": {"cached_tokens": n}}}
    for n in range(12)
]


def values(trace):
    return {name: attribute.values() for name, attribute in trace.attributes.items()}


def test_the_keys_of_real_logs_nested_or_flattened(tmp_path):
    expected = {
        "request_id": [f"secret-{n}" for n in range(12)],
        "conversation_name": ["secret-0", "secret-1", "secret-2"] * 4,
        "tenant": ["secret-0", "secret-1"] * 6,
        "stop_reason": REASONS * 3,
        "cached_tokens": list(range(12)),
    }
    for source in write_rows(tmp_path / "t.jsonl", ROWS), pd.DataFrame(ROWS), pd.json_normalize(ROWS):
        assert values(kvsim.load_trace(source, trace_block_size=16)) == expected


def test_escapes_in_an_id(tmp_path):
    path = write_rows(tmp_path / "t.jsonl", [row([1], id=one) for one in ("plain", 'a"\u00e9', "\ud800", 7)])
    assert values(kvsim.load_trace(path, trace_block_size=16)) == {"request_id": ["plain", 'a"\u00e9', "\\ud800", "7"]}


def test_the_id_of_a_whole_conversation_is_its_name(tmp_path):
    call = {"t": 0, "in": 64, "out": 1, "hash_ids": [1]}
    path = write_rows(tmp_path / "w.jsonl", [{"id": "x", "requests": [call, call | {"t": 1}]}])
    assert values(kvsim.load_trace(path)) == {"conversation_name": ["x", "x"], "kind": ["main", "main"]}


def test_files_with_ids_of_their_own_have_conversations_of_their_own(tmp_path):
    files = [write_rows(tmp_path / f"{n}.jsonl", [row([1], at=n, session_id="a")]) for n in range(2)]
    trace = kvsim.load_trace(files, trace_block_size=16, id_scope="file")
    assert values(trace) == {"conversation_name": ["a (file 1)", "a (file 2)"]}


def test_a_tenant_goes_before_a_bodys_user_and_stop_strings_are_no_reason(tmp_path, tokenizer):
    body = {"prompt": "a", "user": "u", "stop": ["\n"]}
    path = write_rows(tmp_path / "b.jsonl", [{"custom_id": "c", "tenant": "t", "body": body}, {"body": body}])
    assert values(kvsim.load_trace(path, tokenizer=tokenizer)) == {"request_id": ["c", None], "tenant": ["t", "u"]}


def test_a_named_column_goes_before_the_formats_keys():
    ledger = Ledger("global")
    reader = AttributeReader(ledger, {}, columns=["tenant"])
    for index, (body, record) in enumerate([({"tenant": "t"}, {"tenant": "org"}), ({"user": "u"}, {"team": "t"})]):
        ledger.add(0, 1, 1, None)
        reader.read(body)
        reader.read(record, index)
    assert reader.finish(np.ones(2, bool), [], [])["tenant"].values() == ["org", None]


def test_on_arrival_nothing_tells_the_future():
    seen = []

    def note(who, request):
        seen.append((who, request.index, request.tenant, request.kind, request.priority, *request.attributes))
        return 0

    class Policy(kvsim.Policy):
        def on_arrival(self, request):
            note("policy", request)

    class Router(kvsim.Router):
        def route(self, request, replicas):
            return note("router", request)

    class Order(kvsim.QueueOrder):
        def rank(self, request):
            return note("order", request)

    kvsim.compare(trace_of(ROWS), Policy, "1GiB", router=Router, scheduling_policy=Order, replicas=2, jobs=1)
    known = "request_id", "tenant", "conversation_name"
    assert set(seen) == {
        (who, n, f"secret-{n % 2}", None, 0, *known) for who in ("policy", "router", "order") for n in range(12)
    }


@pytest.mark.parametrize(
    ("setting", "settings"),
    [
        ("policy", {"capacity": "8blocks"}),
        ("policy", {"mode": "sequential"}),
        ("policy", {"model": "gpt-oss-20b"}),
        ("cpu_policy", {"policy": "lru", "capacity": "8blocks", "cpu_capacity": "1GiB"}),
    ],
)
def test_a_stop_reason_comes_with_the_release_of_a_finished_request(setting, settings):
    seen = []

    class Listens(kvsim.Policy):
        def on_release(self, release):
            seen.append((release.info.index, release.info.tenant, release.stop_reason, release.output_tokens))

    result = kvsim.compare(trace_of(ROWS), jobs=1, **{"capacity": "1GiB", setting: Listens} | settings)
    assert sorted(one for one in seen if one[3] == 40) == [
        (n, f"secret-{n % 2}", REASONS[n % 4], 40) for n in range(12)
    ]
    early = [reason for _, _, reason, tokens in seen if tokens < 40]
    assert not any(early)
    if settings == {"capacity": "8blocks"}:
        assert len(early) == result.requests.preemptions.sum() > 0


def test_parquet_keeps_known_stop_reasons_and_no_text(kvsim_cli, tmp_path):
    done = kvsim_cli("convert", write_rows(tmp_path / "t.jsonl", ROWS), "t.parquet", "--trace-block-size", 16)
    assert ("'secret-7'" in done.err, "'secret-8'" in done.err) == (True, False)
    table = pyarrow.parquet.read_table("t.parquet")
    assert set(map(str, table.schema.types)) == {"int64"}
    assert "secret" not in str(table.schema.metadata)
    assert json.loads(table.schema.metadata[b"kvsim"])["format_version"] == 4
    assert table["stop_reason"].to_pylist()[:4] == [-10, -8, None, 0]  # stored files depend on these

    trace = kvsim.load_trace("t.parquet")
    assert values(trace)["stop_reason"] == ["tool_use", "end_turn", None, "0"] * 3
    assert values(trace)["tenant"] == ["0", "1"] * 6
    assert kvsim.compare(trace, "lru", by="conversation").split.conversation.tolist() == [0, 1, 2]
    twice = values(kvsim.load_trace("t.parquet", "t.parquet"))["stop_reason"]
    assert twice[:8] == ["tool_use", "tool_use", "end_turn", "end_turn", None, None, "0", "1"]


def test_parquet_keeps_the_kinds_of_agents_requests(tmp_path):
    trace_of([row([1], kind="subagent"), row([2], kind="main")]).save(tmp_path / "t.parquet")
    assert values(kvsim.load_trace(tmp_path / "t.parquet")) == {"kind": ["subagent", "main"]}


def test_a_baseline_from_before_ids_and_tenants_were_read_still_passes(kvsim_cli, tmp_path):
    rows = [row([1, n], at=n, priority=n) | {"session_id": "s"} for n in range(4)]
    write_rows(tmp_path / "t.jsonl", rows)
    kvsim_cli("compare", "t.jsonl", "--trace-block-size", 16, "--policy", "lru", "--save-baseline", "b.json")
    stored = json.loads((tmp_path / "b.json").read_text())
    only_priorities = trace_of([row([1], priority=n) for n in range(4)]).attributes_fingerprint()
    assert stored["trace"]["attributes_fingerprint"] == only_priorities
    stored["trace"].pop("fingerprints_by_attribute")
    (tmp_path / "b.json").write_text(json.dumps(stored))
    write_rows(tmp_path / "t.jsonl", [one | {"id": "r", "user": "u", "finish_reason": "stop"} for one in rows])
    assert kvsim_cli("check", "b.json").code == 0


@pytest.mark.parametrize(
    ("change", "is_same"),
    [({"id": "new"}, True), ({"cached_tokens": 5}, True), ({"user": "new"}, False), ({"finish_reason": None}, False)],
)
def test_a_baseline_knows_the_attributes_that_can_change_a_result(tmp_path, change, is_same):
    path = write_rows(tmp_path / "t.jsonl", ROWS)
    kvsim.compare(path, "lru", trace_block_size=16).save_baseline(tmp_path / "b.json")
    assert read_baseline(tmp_path / "b.json").trace.is_of(trace_of([one | change for one in ROWS])) is is_same
