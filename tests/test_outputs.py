"""A grid runs all that it can, and outputs never cost inputs or work."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import kvsim
from helpers import ROOT, SAMPLES, row, write_rows
from kvsim.api import keywords
from kvsim.api.comparing import COMPARE_OPTIONS, SETUP_OPTIONS
from kvsim.costs.hf_config import presets
from kvsim.sweep import SWEEP_OPTIONS, Sweep

GRID = ["--limit", 30, "--policy", "lru,lfu", "--model", "llama-3.1-70b,llama-3.1-8b", "--tp", "1,4"]
FILES = ["t.jsonl", "--model", "model", "--gpu", "gpu.json", "--policy", "lru,my.py:Mine", "--capacity", "1GiB"]
INPUTS = ["t.jsonl", "model/config.json", "gpu.json", "my.py"]


@pytest.fixture
def project(kvsim_cli, tmp_path):
    shutil.copy(SAMPLES / "mooncake.jsonl", tmp_path / "t.jsonl")
    shutil.copy(ROOT / "sim/kvsim/costs/presets/h100.json", tmp_path / "gpu.json")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(presets()["llama-3.1-8b"]))
    (tmp_path / "my.py").write_text("import kvsim\nclass Mine(kvsim.Policy):\n    def rank(self, run): return 0\n")
    assert kvsim_cli("compare", *FILES, "--save-baseline", "b.json").code == 0
    return tmp_path


def test_an_impossible_point_is_a_row(kvsim_cli):
    done = kvsim_cli("compare", *GRID, "--format", "json")
    rows = json.loads(done.out)["results"]
    assert done.code == 2
    assert [(r["model"], r["tp"]) for r in rows if "leave no KV" in r.get("error", "")] == [("llama-3.1-70b", 1)] * 2
    (alone,) = kvsim.compare(None, "lfu", limit=30, tp=4).to_dict()["results"]
    assert alone.items() <= rows[-1].items()


@pytest.mark.parametrize("format", ["table", "csv", "markdown"])
def test_every_format_gives_the_reason(kvsim_cli, format):
    assert "leave no KV memory" in kvsim_cli("compare", *GRID, "--format", format).out


def test_the_other_outputs_of_a_grid_with_an_impossible_point(kvsim_cli, tmp_path):
    done = kvsim_cli("compare", *GRID, "--report", "r.html", "--requests-out", "r.csv")
    assert "Wrote r.csv, r.html" in done.err
    assert "leave no KV memory" in (tmp_path / "r.html").read_text()
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1 + 6 * 30


def test_a_curve_with_impossible_points():
    curve = kvsim.curve(None, "marconi,lru", limit=30, points=3, target=0.5)
    assert curve.summary.groupby("policy")["error"].count().to_dict() == {"lru": 0, "marconi": 3}
    assert (list(curve.sizing["policy"]), "add --engine marconi" in repr(curve)) == (["lru"], True)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_refusal_while_running_is_a_row(tmp_path, jobs):
    trace = write_rows(tmp_path / "t.jsonl", [row([1]), row([1, 2], at=10**7)])
    setup = {"trace_block_size": 16, "time_unit": "ms", "jobs": jobs}
    rows = kvsim.curve(trace, "lru", speedup=[1e-6, 1], **setup).to_dict()["results"]
    assert {(r["speedup"], "30 years" in r.get("error", "")) for r in rows} == {(1e-6, True), (1, False)}
    with pytest.raises(kvsim.InputError, match="30 years"):
        kvsim.compare(trace, "lru,lfu", speedup=1e-6, **setup)


def test_a_grid_without_a_possible_point_is_one_error(kvsim_cli):
    done = kvsim_cli("compare", "--model", "llama-3.1-70b")
    assert (done.code, done.out, len(done.err.splitlines())) == (2, "", 1)


@pytest.mark.parametrize("name", INPUTS)
def test_no_output_replaces_an_input(kvsim_cli, project, monkeypatch, name):
    before = (project / name).read_bytes()
    (project / "plots").mkdir()
    (project / "plots/misses.png").symlink_to(project / name)
    comparison = kvsim.compare("t.jsonl", "my.py:Mine", model="model", gpu="gpu.json")
    monkeypatch.setattr(Sweep, "run", lambda *_: pytest.fail("the work has started"))
    for words in (
        ["compare", *FILES, "--requests-out", name],
        ["curve", *FILES, "--plots", "plots"],
        ["check", "b.json", "--junit", name],
        ["check", "b.json", "--markdown", "plots/misses.png"],
    ):
        done = kvsim_cli(*words)
        assert (done.code, "is also an input" in done.err) == (2, True)
    for write in (comparison.report, comparison.save_baseline, lambda path: comparison.plot(path=path)):
        with pytest.raises(kvsim.InputError, match="is also an input"):
            write("plots/misses.png")
    assert (project / name).read_bytes() == before


def test_the_tokenizer_and_the_experiment_are_inputs(kvsim_cli, project):
    (project / "e.toml").write_text('trace = "t.jsonl"\ntokenizer = "model"\n')
    for name in ("e.toml", "model/config.json"):
        assert "is also an input" in kvsim_cli("compare", "--config", "e.toml", "--report", name).err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(("stdout", "code"), [("full", 2), ("closed pipe", 141)])
def test_broken_standard_output_loses_no_file(project, stdout, code):
    reading, writing = os.pipe()
    os.close(reading)
    with open("/dev/full" if stdout == "full" else writing, "w") as out:
        for words in (["check", "b.json", "--junit", "one"], ["compare", "t.jsonl", "--save-baseline", "two"]):
            done = subprocess.run([sys.executable, "-m", "kvsim", *words], stdout=out, stderr=subprocess.PIPE)
            assert (done.returncode, b"Traceback" in done.stderr, (project / words[-1]).exists()) == (code, False, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_failed_output_loses_no_other(kvsim_cli, project):
    done = kvsim_cli("compare", "t.jsonl", "--save-baseline", "/dev/full", "--requests-out", "r.csv")
    assert (done.code, "Wrote r.csv." in done.err, "No space left" in done.err) == (2, True, True)
    done = kvsim_cli("check", "b.json", "--markdown", "/dev/full", "--junit", "j.xml")
    assert (done.code, (project / "j.xml").exists()) == (2, True)


def test_only_the_step_summary_is_added_to(kvsim_cli, project, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project / "summary"))
    for name in ("summary", "other.md"):
        (project / name).write_text("# Earlier")
        kvsim_cli("check", "b.json", "--markdown", name)
    assert (project / "summary").read_text() == "# Earlier\n\n" + (project / "other.md").read_text()


@pytest.mark.parametrize(("error", "message"), [(MemoryError, "out of memory"), (KeyError, "failed unexpectedly")])
def test_a_crash_is_no_fall(kvsim_cli, project, monkeypatch, error, message):
    def crash(*_):
        raise error

    monkeypatch.setattr(Sweep, "run", crash)
    done = kvsim_cli("check", "b.json")
    assert (done.code, message in done.err, len(done.err.splitlines())) == (2, True, 1)


@pytest.mark.parametrize(
    "edit",
    [
        lambda stored: stored["results"].pop(),
        lambda stored: stored["results"].clear(),
        lambda stored: stored["results"][0].update(policy=["lru"]),
        lambda stored: stored["settings"].update(tp={}),
        lambda stored: stored["trace"].update(attributes_fingerprint="other"),
    ],
)
def test_an_edited_baseline_is_an_error(kvsim_cli, project, edit):
    stored = json.loads((project / "b.json").read_text())
    edit(stored)
    (project / "b.json").write_text(json.dumps(stored))
    done = kvsim_cli("check", "b.json")
    assert (done.code, done.err.startswith("Error: b.json")) == (2, True)


def test_a_baseline_notices_changed_attributes(kvsim_cli, tmp_path):
    write_rows(tmp_path / "t.jsonl", [row([1], priority=1), row([1, 2], at=9, priority=2)])
    kvsim_cli("compare", "t.jsonl", "--trace-block-size", 16, "--save-baseline", "b.json")
    assert kvsim_cli("check", "b.json").code == 0
    write_rows(tmp_path / "t.jsonl", [row([1], priority=2), row([1, 2], at=9, priority=1)])
    assert "has changed" in kvsim_cli("check", "b.json").err


@pytest.mark.parametrize("more", [[], ["--max-drop", 100], ["--update"]])
def test_a_policy_that_fails_is_an_error(kvsim_cli, project, more):
    before = (project / "b.json").read_bytes()
    (project / "my.py").write_text("import kvsim\nclass Mine(kvsim.Policy):\n    def rank(self, run): return 1 / 0\n")
    done = kvsim_cli("check", "b.json", *more)
    assert (done.code, "Failed" in done.out, (project / "b.json").read_bytes()) == (2, True, before)


@pytest.mark.parametrize(
    ("typed", "declared", "function"),
    [
        (keywords.CompareKeywords, COMPARE_OPTIONS, kvsim.compare),
        (keywords.CompareKeywords, COMPARE_OPTIONS, kvsim.curve),
        (keywords.SettingKeywords, SETUP_OPTIONS, kvsim.break_even),
        (keywords.RunningKeywords, SWEEP_OPTIONS, kvsim.check),
    ],
)
def test_editors_and_help_see_every_option(typed, declared, function):
    assert typed.__optional_keys__ == {name for one in declared.values() for name in (one.name, *one.aliases)}
    assert typed.__name__ in str(function.__annotations__)
    assert all(f"{name}=" in function.__doc__ for name in declared)
