"""Programs written for the first release keep working, and its files open whole. It made all that is in released/."""

import json
import re
import shutil
import subprocess
import sys

import pytest

import kvsim
from helpers import ROOT
from released import surface

RELEASED = ROOT / "tests" / "released"
SNAPSHOT = json.loads((RELEASED / "surface.json").read_text())
BY_POSITION = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"


@pytest.fixture
def in_a_copy(kvsim_cli, tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


def accepts_every_call(now, then):
    now, then = ([p for p in parameters if p[0] != "self"] for parameters in (now, then))  # its kind varies by build
    by_position = [[p for p in parameters if p[1] in BY_POSITION] for parameters in (now, then)]
    added = [p for p in now if p not in then]
    return (
        by_position[0][: len(by_position[1])] == by_position[1]
        and all(p in now for p in then)
        and all(default is not None or kind.startswith("VAR_") for _, kind, default in added)
    )


@pytest.mark.parametrize("module", surface.MODULES)
def test_signatures(module):
    if module == "kvsim.kernels":
        pytest.importorskip("torch")
    now, then = surface.signatures(module), SNAPSHOT["signatures"][module]
    assert then.keys() - now.keys() == set()
    callables = {name: parameters for name, parameters in then.items() if parameters is not None}
    assert [
        name for name, old in callables.items() if now[name] is None or not accepts_every_call(now[name], old)
    ] == []


@pytest.mark.parametrize("command", SNAPSHOT["flags"])
def test_flags(kvsim_cli, command):
    listed = re.sub(r"(-[\w-]+) [A-Z][A-Z=]*", r"\1 X", kvsim_cli(command, "--help-all").out)  # every value was X then
    assert set(SNAPSHOT["flags"][command]) - set(surface.flags(listed)) == set()


@pytest.mark.parametrize("words", SNAPSHOT["keys"])
def test_json_keys(kvsim_cli, in_a_copy, words):
    done = kvsim_cli(*words.split(), "--format", "json")
    assert (done.code, set(SNAPSHOT["keys"][words]) - set(surface.keys(json.loads(done.out)))) == (0, set())


def test_a_program(in_a_copy):
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr


@pytest.mark.parametrize("name", sorted(path.name for path in (RELEASED / "baselines").iterdir()))
def test_a_baseline_gives_the_same_figures(name):
    """The Parquet trace, the profile, the policy and the router are all read on the way."""
    path = RELEASED / "baselines" / name
    result = kvsim.check(path, jobs=1).to_dict()
    for then, now in zip(json.loads(path.read_text())["results"], result["results"], strict=True):
        rounded = {key: pytest.approx(x, rel=1e-12) for key, x in then.items() if isinstance(x, float)}
        figures = {key: value for key, value in then.items() if not isinstance(value, str)} | rounded
        if then.get("queue_p99_ms", 0) > 10_000:  # a correction: that release saw no overload in a burst
            figures["overloaded"] = True
        assert {key: now.get(key, "missing") for key in figures} == figures
    assert [note for note in result["notes"] if "no effect" in note] == []


def test_an_experiment_and_its_stored_results(kvsim_cli, in_a_copy):
    then = json.loads((RELEASED / "results.json").read_text())
    now = json.loads(kvsim_cli("compare", "--config", "experiment.toml").out)
    assert set(surface.keys(then)) <= set(surface.keys(now))
    assert (now["schema"], now["trace"] | then["trace"]) == (then["schema"], now["trace"])
    assert [(r["policy"], r["block_size"]) for r in now["results"]] == [
        (r["policy"], r["block_size"]) for r in then["results"]
    ]
    stated = {name: value for name, value in then["config"].items() if name != "timing"}
    assert stated.items() <= kvsim.compare("trace.parquet", **stated).to_dict()["config"].items()
