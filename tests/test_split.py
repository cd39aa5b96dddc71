"""`--by` splits the results, and the table of requests shows their attributes."""

import csv
import io
import json

import pandas as pd
import pytest

import kvsim
from helpers import row, trace_of, write_rows

COUNTS = ["requests", "unservable", "prompt_tokens", "hit_tokens", "flops_saved", "flops_total"]
HOSTILE = "=1+1|<script>*x*\x1b[2J"
TENANTS = ["acme", None, "zeta", "acme", HOSTILE]
ROWS = [
    row([n % 3, 10 + n % 7, 100 + n // 14], at=20 * n, tenant=TENANTS[n % 5], priority=n % 2 or None, id=f"r{n}")
    | {"output_length": 1 + n % 4, "session_id": f"s{n % 20}", "cached_tokens": n}
    for n in range(60)
]
READING = "--trace-block-size", 16, "--policy", "lru", "--capacity", "1GiB"


def test_a_worked_example():
    rows = [row([1, 2, 3], at=0, org="a"), row([1, 2, 4], at=1, org="b"), row([1, 5], at=2, org="a"), row([1, 2], at=3)]
    trace = trace_of(rows, columns="tenant=org")
    split = kvsim.compare(trace, "lru", "1GiB", mode="sequential", warmup=0, by="tenant").to_dict()["split"]
    found = [(part["tenant"], part["requests"], part["prompt_tokens"], part["hit_tokens"]) for part in split]
    assert found == [("a", 2, 80, 16), ("b", 1, 48, 32), (None, 1, 32, 16)]


@pytest.mark.parametrize("by", ["tenant", "priority", "conversation", "request_id", "Tenant, priority"])
@pytest.mark.parametrize(
    "settings",
    [
        {"warmup": [0, 0.3], "limit": [None, 31]},
        {"mode": "sequential", "capacity": ["6blocks", "9blocks", "1GiB"]},
        {"capacity": "6blocks", "cpu_capacity": "1GiB", "replicas": 2},
        {"capacity": "3blocks"},
    ],
)
def test_the_parts_add_up_to_the_whole(by, settings):
    document = kvsim.compare(trace_of(ROWS), "lru", by=by, jobs=1, **{"capacity": "1GiB"} | settings).to_dict()
    for index, whole in enumerate(document["results"]):
        parts = [part for part in document["split"] if part["result"] == index]
        for key in COUNTS + [key for key in whole if key in ("gpu_hit_tokens", "cpu_hit_tokens", "preemptions")]:
            assert sum(part[key] for part in parts) == whole[key], key
        ceiling_tokens = sum(part["ceiling_hit_rate"] * part["prompt_tokens"] for part in parts)
        assert ceiling_tokens == pytest.approx(whole["ceiling_hit_rate"] * whole["prompt_tokens"])


def test_latencies_are_those_of_the_parts_requests():
    comparison = kvsim.compare(trace_of(ROWS), "lru", "1GiB", warmup=0.25, by="tenant")
    requests = comparison.requests[15:].fillna({"tenant": ""})
    ttft = (requests.first_token_ms - requests.arrival_ms).groupby(requests.tenant)
    split = comparison.split.fillna({"tenant": ""}).set_index("tenant")
    for key, expected in {"mean": ttft.mean(), "p50": ttft.median(), "p99": ttft.quantile(0.99)}.items():
        assert split[f"ttft_{key}_ms"].to_dict() == pytest.approx(expected.to_dict())


def test_one_part_has_the_figures_of_the_whole():
    document = kvsim.compare(trace_of([one | {"kind": "x"} for one in ROWS]), "lru", "1GiB", by="kind").to_dict()
    (whole,), (part,) = document["results"], document["split"]
    shared = part.keys() - {"result", "kind"}
    assert {key: part[key] for key in shared} == pytest.approx({key: whole[key] for key in shared})


def test_every_output_has_the_split_and_keeps_text_as_text(kvsim_cli, tmp_path):
    command = "compare", write_rows(tmp_path / "t.jsonl", ROWS), *READING
    plain = json.loads(kvsim_cli(*command, "--format", "json").out)
    out = {form: kvsim_cli(*command, "--by", "tenant", "--format", form).out for form in ("json", "csv", "markdown")}
    document = json.loads(out["json"])
    assert (document.pop("by"), len(document.pop("split")), document) == (["tenant"], 4, plain)
    assert [part["tenant"] for part in csv.DictReader(io.StringIO(out["csv"]))] == ["acme", "zeta", "'" + HOSTILE, ""]
    assert r"| =1+1\|&lt;script&gt;\*x\* \[2J |" in out["markdown"]

    table = kvsim_cli(*command, "--by", "tenant", "--report", "r.html", "--requests-out", "r.csv").out
    assert ("By tenant:" in table, "(none)" in table, "\x1b" in table) == (True, True, False)
    report = (tmp_path / "r.html").read_text()
    assert all(text in report for text in ("<h2>By tenant</h2>", "1|&lt;script&gt;", "--by tenant"))
    requests = pd.read_csv("r.csv", dtype=str, keep_default_na=False)
    shown = requests[["request_id", "conversation", "tenant", "priority", "cached_tokens"]].to_numpy().tolist()
    assert shown[3:5] == [["r3", "s3", "acme", "1", "3"], ["r4", "s4", "'" + HOSTILE, "", "4"]]


def test_many_values_share_a_row_and_the_table_says_so():
    comparison = kvsim.compare(trace_of(ROWS), "lru", "1GiB", warmup=0, by="conversation")
    lines = repr(comparison).partition("By conversation:\n")[2].splitlines()
    assert lines[13].split()[3:7] == ["(9", "others)", "27", "1,296"]
    assert lines[14].startswith("Of 20 values of conversation, the 11 ")
    assert list(comparison.split.conversation) == [f"s{n}" for n in range(20)]


@pytest.mark.parametrize(("by", "mend"), [("kind", "--columns kind=NAME"), ("org", "--columns kind=NAME --by kind")])
def test_an_attribute_that_the_trace_lacks(kvsim_cli, tmp_path, by, mend):
    done = kvsim_cli("compare", write_rows(tmp_path / "t.jsonl", ROWS), *READING, "--by", by)
    assert done.code == 2
    assert "It has: request_id, conversation, tenant, priority, cached_tokens." in done.err
    assert done.err.rstrip().endswith(mend)


def test_a_curve_is_split_by_conversations_that_have_only_numbers():
    split = kvsim.curve(kvsim.generate(requests=40), "lru", points=2, warmup=0, by="conversation").split
    assert split.groupby("result").requests.sum().tolist() == [40, 40]
