import csv
import gzip
import io
import json
import re

import pytest

import kvsim
from helpers import GOLDEN, ROOT, cli, row, write_rows

EDGE = GOLDEN / "edge_trace.jsonl"
EXAMPLE = f"{ROOT}/policies/examples/keep_conversations.py:KeepConversations"


def test_version_names_the_build():
    assert re.fullmatch(r"kvsim [\d.]+ \((compiled|interpreted)\)\n", cli("--version").stdout)


def test_json_has_a_row_for_each_policy_and_capacity(kvsim_cli):
    policies = ["lru", "flop-efficiency:alpha=2", f"{EXAMPLE}:bonus_s=5"]
    done = kvsim_cli(
        "compare", EDGE, "--policy", ",".join(policies), "--capacity", "1GiB,600blocks", "--format", "json"
    )
    document = json.loads(done.out)
    assert (done.code, document["schema"], document["trace"]["requests"]) == (0, 1, 400)
    asked = [(policy, blocks) for blocks in (512, 600) for policy in policies]
    assert [(r["policy"], r["capacity_blocks"]) for r in document["results"]] == asked
    assert all(0 < r["flops_saved"] < r["flops_total"] and r["ttft_p50_ms"] > 0 for r in document["results"])


def test_requests_out_adds_up_to_the_summary(kvsim_cli, tmp_path):
    done = kvsim_cli("compare", EDGE, "--policy", "lru", "--format", "csv", "--requests-out", "r.csv")
    (summary,) = csv.DictReader(io.StringIO(done.out))
    requests = list(csv.DictReader(io.StringIO((tmp_path / "r.csv").read_text())))
    assert [int(r["request"]) for r in requests] == list(range(400))
    assert sum(int(r["hit_tokens"]) for r in requests) == int(summary["hit_tokens"])


@pytest.mark.one_build
def test_policies_differ_on_the_built_in_workload():
    rates = kvsim.compare(policies="lru,lfu,belady").summary.set_index("policy")["hit_rate"]
    assert rates["lfu"] + 0.05 < rates["lru"] < rates["belady"] - 0.05


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        (["--policy", "lur"], "Did you mean lru? Choose from: none, ref-zero"),
        (["--policy", "flop-efficiency:beta=1"], "it has: alpha, leaves"),
        (["--policy", "flop-efficiency:alpha=-1"], "alpha must be 0 or more"),
        (["--policy", "flop-efficiency:leaves=maybe"], "true or false"),
        (["--policy", "lru:fast"], "NAME:key=value"),
        (["--policy", "absent.py:Mine"], "absent.py: no such file"),
        (["--model", "llama"], "llama-3.1-70b"),
        (["--polcy", "lru"], "Did you mean --policy?"),
        (["--report", "a", "--report", "b"], "given twice"),
        (["--gpu", "v100"], "h200"),
        (["--capacity", "40"], "GiB"),
        (["--capacity", "40furlongs"], "blocks"),
        (["--capacity", "1KiB"], "less than one block"),
        (["--model", "llama-3.1-70b"], "--tp 2"),
        (["--tp", "3"], "use 1, 2, 4, 8, 16, 32"),
        (["--speedup", "nan"], "expected a number"),
        (["--requests-out", "nowhere/r.csv"], "does not exist"),
        (["missing.jsonl"], "missing.jsonl: no such file"),
    ],
)
def test_bad_input_says_what_would_do(kvsim_cli, arguments, mend):
    done = kvsim_cli("compare", *arguments)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert mend in done.err


def test_a_capacity_beyond_the_gpu_is_a_what_if(kvsim_cli):
    done = kvsim_cli("compare", EDGE, "--policy", "lru", "--model", "llama-3.1-70b", "--capacity", "1TiB")
    assert done.code == 0
    assert "what-if" in done.err


@pytest.mark.parametrize(("line", "damage"), [(3, lambda text: text[:-20]), (2, lambda t: t.replace("[2]", "[2;]"))])
def test_damaged_lines_are_never_dropped_in_silence(kvsim_cli, tmp_path, line, damage):
    text = write_rows(tmp_path / "t.jsonl", [row([i], 512) for i in (1, 2, 3)]).read_text()
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(damage(text).encode()))
    refused = kvsim_cli("compare", "t.jsonl.gz")
    assert refused.code == 2
    assert f"t.jsonl.gz, line {line}: not valid JSON" in refused.err
    skipped = kvsim_cli("compare", "t.jsonl.gz", "--skip-bad-rows")
    assert (skipped.code, "2 requests" in skipped.out, "Bad rows skipped: 1." in skipped.err) == (0, True, True)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("def rank(self, run): return 1 / 0", "my.py, line 3, in rank: ZeroDivisionError"),
        ("def rank(self, run): return (1, 2)", "it must return one number"),
        ("def rank(self, run): return float('nan')", "NaN"),
        ("def rank(self): return 0", "positional argument"),
        ("def reclaim(self, pool, blocks): pass", "and freed 0"),
        ("def reclaim(self, pool, blocks): pool.evict(pool.candidates[0], -1, 0)", "evict a tail"),
    ],
)
def test_a_broken_policy_fails_its_own_row(kvsim_cli, tmp_path, method, cause):
    (tmp_path / "my.py").write_text(f"import kvsim\nclass Mine(kvsim.Policy):\n    {method}\n")
    done = kvsim_cli("compare", EDGE, "--policy", "my.py:Mine,lru", "--capacity", "1GiB", "--format", "json")
    broken, sound = json.loads(done.out)["results"]
    assert (done.code, sound["hit_rate"] > 0) == (2, True)
    assert cause in broken["error"]
    assert cause in done.err


def test_list(kvsim_cli):
    out = kvsim_cli("list").out
    assert all(name in out for name in ("flop-efficiency", "alpha=1.0", "nemotron-h-8b", "b200"))
