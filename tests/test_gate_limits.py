"""The gate's limits and targets, and whose change it says moved a result."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import kvsim
from helpers import ROOT, row, write_rows
from kvsim.analysis.points import resolve_all, run_study
from kvsim.costs.hf_config import presets
from kvsim.results.gate.baseline import save_baseline
from kvsim.results.gate.limits import read_limits
from kvsim.results.gate.row import Row
from kvsim.results.goals.slo import read_slo
from kvsim.simulation.grid import expand
from kvsim.sweep import Sweep, SweepOptions
from kvsim.users_code.sources import kvsim_files

ROUTER = """import kvsim
import spread
class Mine(kvsim.Router):
    count = 0
    def route(self, request, replicas):
        self.count += 1
        return self.count % spread.OVER
"""
RATES = {"policy": "lru", "hit_tokens": 40, "prompt_tokens": 100, "flops_saved": 40, "flops_total": 100}


def judged(before, after, drop=0, rise=None, slo=None):
    return Row(RATES | before, RATES | after, read_limits(drop, rise), slo and read_slo(slo), accepts=False)


@pytest.mark.parametrize(
    ("flag", "limit", "before", "after", "status"),
    [
        ("rise", "ttft_p99_ms=10%", 200, 220, "within"),
        ("rise", "ttft_p99_ms=10%", 200, 220.001, "failed"),
        ("rise", "ttft_p99_ms=10%", 200, 1, "within"),
        ("rise", "ttft_p99_ms=50", 200, 250, "within"),
        ("rise", "ttft_p99_ms=50", 200, 251, "failed"),
        ("rise", "preemptions=500%", 0, 0, "within"),
        ("rise", "preemptions=500%", 0, 1, "failed"),
        ("rise", "tpot_mean_ms=10%", None, 5, "no baseline"),
        ("rise", "tpot_mean_ms=10%", 5, None, "failed"),
        ("drop", "requests_per_s=5%", 100, 95, "within"),
        ("drop", "requests_per_s=5%", 100, 94, "failed"),
        ("drop", "slo_attainment=1", 0.4, 0.39, "within"),
        ("drop", "slo_attainment=0.5", 0.4, 0.39, "failed"),
        ("drop", "slo_attainment=1%", 0.4, 0.39, "failed"),
    ],
)
def test_limits_worked_by_hand(flag, limit, before, after, status):
    metric = limit.partition("=")[0]
    result = judged({metric: before}, {metric: after}, **{flag: limit})
    assert ([move.status for move in result.limits], bool(result.fault)) == ([status], status == "failed")


@pytest.mark.parametrize(
    ("drop", "fault"),
    [
        ("hit_rate=5%", ""),
        ("hit_rate=5%,0.5", "FLOPs saved fell 1 points"),
        ("requests=0", "hit rate fell 1 points and FLOPs saved fell 1 points"),
    ],
)
def test_a_limit_on_a_rate_replaces_the_default(drop, fault):
    assert judged({"hit_rate": 0.4}, {"hit_rate": 0.39, "hit_tokens": 39, "flops_saved": 39}, drop).fault == fault


def test_each_target_is_judged_alone():
    before = {"ttft_p99_ms": 90, "tpot_mean_ms": 60, "unservable": 0}
    slo = "ttft_p99_ms=100,tpot_mean_ms=50"
    assert not judged(before, before | {"ttft_p99_ms": 100, "tpot_mean_ms": 70}, slo=slo).fault
    assert "TTFT p99" in judged(before, before | {"ttft_p99_ms": 101}, slo=slo).fault
    assert "unservable" in judged(before, before | {"unservable": 1}, slo=slo).fault


@pytest.fixture
def save(kvsim_cli, tmp_path):
    """Prompts that share nothing, so that a router moves latency alone."""
    write_rows(tmp_path / "t.jsonl", [row(list(range(500 * n, 500 * n + 500)), at=60 * n) for n in range(24)])
    (tmp_path / "my.py").write_text(ROUTER)
    route_over(4)

    def save(*more):
        flags = "--trace-block-size 16 --policy lru --replicas 4 --router my.py:Mine --jobs 1 --save-baseline b.json"
        done = kvsim_cli("compare", "t.jsonl", *flags.split(), *more)
        assert done.code == 0, done.err
        return json.loads(Path("b.json").read_text())["results"][0]

    return save


def route_over(replicas):
    Path("spread.py").write_text(f"OVER = {replicas}\n")


def edit_baseline(edit):
    stored = json.loads(Path("b.json").read_text())
    edit(stored)
    Path("b.json").write_text(json.dumps(stored))


def test_a_slower_router_fails_a_limit_and_is_told_of_without_one(kvsim_cli, save):
    was = save()["ttft_p99_ms"]
    assert kvsim_cli("check", "b.json", "--max-rise", "ttft_p99_ms=0,e2e_p95_ms=0%").code == 0
    route_over(1)
    done = kvsim_cli("check", "b.json")
    assert (done.code, "pass --max-rise ttft_p99_ms=10%" in done.out) == (0, True)
    limits = "--max-rise ttft_p99_ms=10% --max-rise preemptions=0 --max-drop requests_per_s=5% --max-drop 0.5"
    done = kvsim_cli("check", "b.json", *limits.split(), "--format", "json", "--junit", "j.xml", "--markdown", "m.md")
    document = json.loads(done.out)
    moves = document["results"][0]["limits"]
    assert (done.code, document["max_drop"], [move["status"] for move in moves]) == (
        1,
        0.5,
        ["failed", "within", "failed"],
    )
    assert (moves[0]["before"], moves[0]["after"] > 3 * was) == (was, True)
    assert "TTFT p99 went from" in ElementTree.parse("j.xml").find(".//failure").get("message")
    assert "| TTFT p99 |" in Path("m.md").read_text()
    assert [bool(kvsim.check("b.json", max_rise={"ttft_p99_ms": x})) for x in ("10%", 10**6)] == [False, True]


def test_targets_are_stored_replaced_and_kept(kvsim_cli, save):
    limit = int(2 * save()["ttft_p99_ms"])
    save("--slo", f"ttft_p99_ms={limit}", "--price", "h100=2")
    assert kvsim_cli("check", "b.json").code == 0
    route_over(1)
    codes = [kvsim_cli("check", "b.json", *more).code for more in ([], ["--slo", "ttft_p95_ms=1e6"], ["--slo", "none"])]
    assert codes == [1, 0, 0]
    assert kvsim_cli("check", "b.json", "--update").code == 0
    assert json.loads(Path("b.json").read_text())["goals"] == {"slo": f"ttft_p99_ms={limit}", "price": "h100=2"}
    done = kvsim_cli("check", "b.json")
    assert (done.code, "already missed" in done.out) == (0, True)
    other = kvsim_cli("check", "b.json", "--slo", "ttft_p99_ms=1", "--max-drop", "goodput_requests_per_s=1%")
    assert (other.code, "for these targets" in other.err) == (2, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--max-rise ttft_p99=10%", "Did you mean ttft_p99_ms?"),
        ("--max-rise 10%", "as in ttft_p99_ms=10%"),
        ("--max-rise ttft_p99_ms=2s", "with no unit"),
        ("--max-rise ttft_p99_ms=-1", "from 0 up"),
        ("--max-rise steps=1 --max-rise steps=2", "two limits"),
        ("--max-drop 5%", "in points"),
        ("--max-drop 1 --max-drop 2", "keep one"),
        ("--max-rise cpu_hit_tokens=1", "none of its results has cpu_hit_tokens"),
        ("--max-rise ttft_p97_ms=1", "put it in --slo"),
        ("--slo ttft_p97_ms=1", "it has no ttft_p97_ms"),
    ],
)
def test_a_rule_that_cannot_be_applied(kvsim_cli, save, words, message):
    save()
    done = kvsim_cli("check", "b.json", *words.split())
    assert (done.code, message in done.err, len(done.err.splitlines())) == (2, True, 1)


def test_a_limit_on_a_gain_is_warned_of(kvsim_cli, save):
    save()
    assert "use --max-rise" in kvsim_cli("check", "b.json", "--max-drop", "ttft_p99_ms=10%").err


def test_rows_are_replayed_at_their_stored_speedups(kvsim_cli, save):
    grid = expand({"policy": "lru", "load": 0.7, "replicas": [1, 2]})
    points = resolve_all(one.changed(speedup=speedup) for one, speedup in zip(grid, [0.123, 45.6], strict=True))
    sweep = Sweep(kvsim.load_trace("t.jsonl", trace_block_size=16), SweepOptions(jobs=1))
    save_baseline(run_study(sweep, points), "b.json")
    rows = kvsim.check("b.json", max_rise="ttft_p99_ms=0", jobs=1).to_dict()["results"]
    assert [(r["replicas"], r["speedup"], r["status"]) for r in rows] == [(1, 0.123, "same"), (2, 45.6, "same")]


def test_it_says_whose_change_it_is(save):
    def told():
        result = kvsim.check("b.json", jobs=1)
        return result.to_dict()["changed"], repr(result).splitlines()[-1]

    Path("m.json").write_text(json.dumps(presets()["llama-3.1-8b"]))
    save("--model", "m.json")
    Path("m.json").write_text(json.dumps(presets()["llama-3.1-8b"], indent=2))
    for name in ("my.py", "spread.py"):
        Path(name).write_bytes(Path(name).read_bytes().replace(b"\n", b"\r\n"))
    assert told()[0] == {"kvsim": False, "yours": []}
    route_over(1)
    assert told() == (
        {"kvsim": False, "yours": ["module spread"]},
        "The change comes from your code or inputs (module spread); kvsim is the one that stored the baseline.",
    )
    edit_baseline(lambda stored: stored["provenance"].update(kvsim="another"))
    Path("m.json").write_text(json.dumps(presets()["llama-3.1-8b"] | {"num_hidden_layers": 31}))
    assert told()[1].startswith("Both kvsim and your code or inputs (module spread, the model)")
    edit_baseline(lambda stored: stored.pop("provenance"))
    assert told()[0] == {"kvsim": True, "yours": None}


def test_an_early_baseline_with_no_file_of_yours_can_only_be_moved_by_kvsim():
    assert kvsim.check(ROOT / "tests/released/baselines/sglang.json", jobs=1).to_dict()["changed"] == {
        "kvsim": True,
        "yours": [],
    }


@pytest.mark.one_build
def test_another_checkout_is_the_same_kvsim_until_it_is_edited(save, tmp_path):
    """The copy is interpreted, lies elsewhere and has other line ends."""

    def check():
        command = [sys.executable, "-m", "kvsim", "check", "b.json", "--format", "json", "--max-rise", "ttft_p99_ms=0"]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(copy)}, capture_output=True, text=True)
        return json.loads(done.stdout)

    save()
    copy = tmp_path / "copy"
    for name, file in kvsim_files().items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    shutil.copytree(ROOT / "sim/kvsim_launch", copy / "kvsim_launch")
    assert check()["changed"] == {"kvsim": False, "yours": []}
    metrics = copy / "kvsim/simulation/metrics.py"
    metrics.write_text(metrics.read_text().replace("float(ns) /", "2 * float(ns) /"))
    document = check()
    assert (document["passed"], document["changed"]) == (False, {"kvsim": True, "yours": []})
    assert "comes from a new kvsim" in document["remarks"][-1]
