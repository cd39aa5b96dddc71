"""Baselines, `kvsim check` and experiment files."""

import json
import shutil
from xml.etree import ElementTree

import pytest

import kvsim
from helpers import GOLDEN, ROOT
from kvsim_policies import POLICIES

BASELINES = ROOT / "tests" / "baselines"
MINE = "import kvsim\nclass Mine(kvsim.Policy):\n    def rank(self, run): return {}\n"


def test_the_built_in_policies_have_not_moved():
    """On both builds, with no tolerance. These files are also format 1, which every later release must open."""
    for name in ("pool.json", "marconi.json", "vllm-arc.json", "flop-lru.json", "hints.json"):
        assert {row["status"] for row in kvsim.check(BASELINES / name).to_dict()["results"]} == {"same"}


@pytest.mark.one_build
def test_the_learned_policy_has_not_fallen():
    """Its 32-bit matrix products round differently on different CPUs, so its choices may differ."""
    kvsim.check(BASELINES / "learned.json", max_drop=1).assert_passed()


def test_every_built_in_policy_is_gated():
    gated = {row["policy"] for path in BASELINES.iterdir() for row in json.loads(path.read_text())["results"]}
    assert gated >= set(POLICIES)


@pytest.fixture
def project(kvsim_cli, tmp_path):
    """Saved in one folder, then moved and checked from outside."""
    (tmp_path / "old/ci").mkdir(parents=True)
    shutil.copy(GOLDEN / "edge_trace.jsonl", tmp_path / "old/t.jsonl")
    (tmp_path / "old/my.py").write_text(MINE.format("0"))
    flags = "--policy lru,old/my.py:Mine --capacity 2GiB --skip-bad-rows --save-baseline old/ci/base.json"
    assert kvsim_cli("compare", "old/t.jsonl", *flags.split()).code == 0
    return (tmp_path / "old").rename(tmp_path / "new")


def test_an_unchanged_policy_passes(kvsim_cli, project):
    done = kvsim_cli("check", "new/ci/base.json")
    assert (done.code, "Passed: 0 of 2 rows moved" in done.out) == (0, True)


def test_a_worse_policy_fails_until_it_is_accepted(kvsim_cli, project, tmp_path):
    (project / "my.py").write_text(MINE.format("-run.tick"))
    done = kvsim_cli("check", "new/ci/base.json", "--junit", "j.xml", "--markdown", "m.md", "--format", "json")
    drop = -min(json.loads(done.out)["results"][1][f"{rate}_change_points"] for rate in ("hit_rate", "flops_saved"))
    assert done.code == 1
    assert [len(case) for case in ElementTree.parse("j.xml").iter("testcase")] == [0, 1]
    assert "**Failed: 1 of 2 rows" in (tmp_path / "m.md").read_text()
    with pytest.raises(AssertionError, match="Mine: hit rate fell"):
        kvsim.check("new/ci/base.json").assert_passed()
    assert [kvsim_cli("check", "new/ci/base.json", "--max-drop", drop + x).code for x in (-0.01, 0.01)] == [1, 0]
    assert [kvsim_cli("check", "new/ci/base.json", *more).code for more in (["--update"], [])] == [0, 0]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("t.jsonl", lambda text: text.partition("\n")[2], "has changed"),
        ("t.jsonl", None, "no such file"),
        ("ci/base.json", lambda text: text.replace('"format_version": 1', '"format_version": 9'), "upgrade kvsim"),
        ("ci/base.json", lambda text: text.replace('"hit_tokens"', '"hits"'), "result 1 lacks"),
        ("ci/base.json", lambda text: text[:500], "not valid JSON"),
    ],
)
def test_what_cannot_be_checked(kvsim_cli, project, file, damage, message):
    path = project / file
    path.write_text(damage(path.read_text())) if damage else path.unlink()
    done = kvsim_cli("check", "new/ci/base.json")
    assert (done.code, message in done.err) == (2, True)


def test_an_experiment_file(kvsim_cli, project):
    (project / "e.toml").write_text(
        'trace = "t.jsonl"\npolicy = ["lru", "my.py:Mine"]\nblock-size = [16, 64]\nlimit = 99\n'
        'no-reserve-full-isl = true\nformat = "json"\nrequests-out = "r.csv"\n'
    )
    document = json.loads(kvsim_cli("compare", "--config", "new/e.toml", "--limit", 50).out)
    assert [(r["block_size"], r["requests"]) for r in document["results"]] == [(16, 50), (16, 50), (64, 50), (64, 50)]
    assert (document["config"]["reserve_full_isl"], (project / "r.csv").exists()) == (False, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("polcy = 1", "line 2: unknown key 'polcy'. Did you mean policy?"),
        ("tp = [1, 0]", "line 2: --tp 0"),
        ("tp =", "line 2"),
    ],
)
def test_a_bad_experiment_file(kvsim_cli, tmp_path, line, message):
    (tmp_path / "e.toml").write_text(f"limit = 5\n{line}\n")
    done = kvsim_cli("compare", "--config", "e.toml")
    assert (done.code, "e.toml" in done.err, message in done.err) == (2, True, True)


def test_a_curve_as_a_baseline(kvsim_cli, project):
    done = kvsim_cli(
        "curve", "new/t.jsonl", "--policy", "lru", "--points", 3, "--replicas", "1,4", "--save-baseline", "b"
    )
    assert done.out.count("lru ") == 6
    assert "0 of 6 rows moved" in kvsim_cli("check", "b").out


def test_a_trace_that_cannot_be_read_again_makes_no_baseline(tmp_path):
    with pytest.raises(kvsim.InputError, match="cannot be read again"):
        kvsim.compare(kvsim.generate().head(9), "lru").save_baseline(tmp_path / "b.json")


@pytest.mark.parametrize("trace", ["new", "new/t.jsonl"])
def test_an_output_never_replaces_the_trace(kvsim_cli, project, trace):
    assert kvsim_cli("compare", trace, "--save-baseline", "new/t.jsonl").code == 2
    assert (project / "t.jsonl").read_bytes() == (GOLDEN / "edge_trace.jsonl").read_bytes()
