"""A user's class never fails into a success, is blamed only for its own faults, and starts each simulation afresh."""

import functools
import itertools
import json
import random
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kvsim
from helpers import cli, random_rows, trace_of
from kvsim.sweep import runner

TRACE = trace_of(random_rows(1, 80, 16))
SMALL = {"capacities": "14blocks", "jobs": 1}
FLAGS = "--limit", 100, "--capacity", "2GiB", "--format", "json"
EXITS = ["raise StopIteration", "sys.exit(0)", "raise GeneratorExit", "raise BaseException", "os._exit(0)"]


@pytest.fixture
def write(tmp_path):
    """Writes a file with the class `Mine`, and returns the name to load it by."""

    def write(body, top="", base="Policy", name="my.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        source = f"import os, sys, kvsim\n{top}\nclass Mine(kvsim.{base}):\n{textwrap.indent(body, '    ')}\n"
        (tmp_path / name).write_text(source)
        return f"{tmp_path / name}:Mine"

    return write


def rows(policies, **settings):
    return kvsim.compare(TRACE, policies, **SMALL | settings).to_dict()["results"]


def hits(policies, **settings):
    return [row["hit_tokens"] for row in rows(policies, **settings)]


@pytest.mark.parametrize("mode", ["serving", "sequential"])
@pytest.mark.parametrize("statement", EXITS)
def test_no_way_out_of_a_method_is_a_success(write, statement, mode):
    for method in ("rank(self, run)", "start(self)", "__deepcopy__(self, memo)"):
        mine = write(f"def {method}: {statement}")
        assert "my.py, line 4" in rows([mine], mode=mode)[0]["error"]
    mine = write(f"def start(self): {statement}")
    assert "line 4" in rows("lru", cpu_policy=mine, cpu_capacity="20blocks", mode=mode)[0]["error"]
    router = write(f"def route(self, request, replicas): {statement}", base="Router")
    assert "line 4" in rows("lru", router=router, replicas=2, mode=mode)[0]["error"]


@pytest.mark.parametrize("statement", EXITS)
def test_no_way_out_of_a_file_or_a_constructor_is_a_success(write, statement):
    with pytest.raises(kvsim.InputError, match=r"my\.py, line 2"):
        rows(write("pass", top=statement))
    with pytest.raises(kvsim.InputError, match=r"my\.py, line 4"):
        rows(write(f"def __init__(self): {statement}"))


def test_an_exit_does_not_pass_the_gate(write, kvsim_cli):
    assert kvsim_cli("compare", *FLAGS, "--policy", write("queues = 1"), "--save-baseline", "base.json").code == 0
    write("queues = 1", top="sys.exit(0)")
    assert kvsim_cli("check", "base.json").code == 2


def test_ctrl_c_in_a_method_stops_the_sweep(write):
    with pytest.raises(KeyboardInterrupt):
        rows([write("def rank(self, run): raise KeyboardInterrupt"), "lru"])


@pytest.mark.parametrize(
    ("body", "base", "meant"),
    [
        ("def rnak(self, run): return 1", "Policy", "rank"),
        ("def Rank(self, run): return 1\ndef keep(self, run): return True", "Policy", "rank"),
        ("def on_hits(self, run): pass\ndef rank(self, run): return 1", "Policy", "on_hit"),
        ("leaf_only = False", "Policy", "leaves_only"),
        ("def __init__(self): self.lifetime = 5", "Policy", "lifetime_s"),
        ("def rout(self, request, replicas): return 0", "Router", "route"),
    ],
)
def test_a_misspelled_member_is_refused(write, body, base, meant):
    with pytest.raises(kvsim.InputError, match=f"has `{meant}`"):
        kvsim.compare(TRACE, **{base.lower(): write(body, base=base)})


def test_helpers_with_similar_names_are_left_alone(write):
    body = "cache = {}\ndef ranks(self, run): return 1\ndef keep(self, run): return self.ranks(run)\ndef cuts(self): 0"
    assert not [note for note in kvsim.compare(TRACE, write(body), **SMALL).notes if "Mine" in note]


def test_a_class_that_overrides_nothing_gets_a_warning(write):
    notes = kvsim.compare(TRACE, write("def priority(self, run): return 1"), **SMALL).notes
    assert any(note.startswith("Warning:") and "overrides nothing" in note for note in notes)


# Each of these is LRU in its first simulation, and MRU if it finds what an earlier one has left.
RANK = "def rank(self, run): return -run.tick if self.stale else 0"
LEAKS = {
    "class": ("", "seen = {}\ndef start(self): self.stale = bool(self.seen); self.seen[1] = 1"),
    "global": ("N = 0", "def start(self):\n    global N\n    self.stale = N; N += 1"),
    "default": ("", "def start(self, seen=[]): self.stale = bool(seen); seen.append(1)"),
    "helper": ("import helper", "def start(self): self.stale = next(helper.count)"),
    "importlib": ("import importlib", "def start(self): self.stale = next(importlib.import_module('helper').count)"),
    "lazy": ("", "def start(self):\n    from helper import count\n    self.stale = next(count)"),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_file_starts_each_simulation_afresh(write, tmp_path, kind):
    (tmp_path / "helper.py").write_text("count = (n for n in range(99))")
    top, body = LEAKS[kind]
    mine, grid = write(f"{body}\n{RANK}", top), {"capacities": "14blocks,20blocks,30blocks"}
    assert hits(mine, **grid) == hits(mine, **grid, jobs=2) == hits("lru", **grid) != hits("mru", **grid)


STARTS = 0


def test_a_class_from_a_script_starts_each_simulation_afresh():
    count, log = itertools.count(), []

    @functools.cache
    def token():
        return []

    class Mine(kvsim.Policy):
        seen = {}  # noqa: RUF012

        def start(self, default=[]):  # noqa: B006
            global STARTS
            self.stale = self.seen or default or STARTS or next(count) or log or token() or hasattr(self, "mark")
            self.seen[1] = type(self).mark = True
            STARTS += 1
            for one in default, log, token():
                one.append(self.context.capacity_blocks)

        def rank(self, run):
            return -run.tick if self.stale else 0

    grid = {"capacities": "14blocks,20blocks,30blocks"}
    assert hits(Mine, **grid) == hits(Mine, **grid) == hits("lru", **grid)
    assert (log, STARTS) == ([14, 20, 30] * 2, 6)  # the script still gets what its class records


def test_workers_do_not_get_what_earlier_simulations_left():
    class Mine(kvsim.Policy):
        seen = {}  # noqa: RUF012

        def rank(self, run):
            self.seen[run.lo] = self.seen.get(run.lo, 0) + 1
            return -self.seen[run.lo] % 7 + random.random()

    grid = {"capacities": "14blocks,20blocks,30blocks"}
    with ThreadPoolExecutor(2) as threads:
        assert hits(Mine, **grid) == hits(Mine, **grid, jobs=2) == hits(Mine, **grid, executor=threads)


def test_each_folder_has_its_own_helpers(write, tmp_path):
    body = "def rank(self, run):\n    from parts import lazy\n    return helper.SIGN * lazy.SIZE * run.tick"
    policies = [write(body, "import helper", name=f"{folder}/my.py") for folder in "ab"]
    for folder, sign in ("a", 1), ("b", -1):
        (tmp_path / folder / "helper.py").write_text(f"SIGN = {sign}")
        (tmp_path / folder / "parts").mkdir()
        (tmp_path / folder / "parts/lazy.py").write_text("from .deep import SIZE")
        (tmp_path / folder / "parts/deep.py").write_text("SIZE = 2")
    assert hits(policies) == hits(policies, jobs=2) == hits("lru,mru")
    assert "helper" not in sys.modules


def test_a_worker_need_not_see_a_files_data(write, tmp_path):
    (tmp_path / "sign").write_text("-1")
    mine = write("def rank(self, run): return SIGN * run.tick", f"SIGN = int(open('{tmp_path}/sign').read())")
    with ThreadPoolExecutor(1, initializer=(tmp_path / "sign").unlink) as elsewhere:
        assert hits(mine, executor=elsewhere) == hits("mru")


@pytest.mark.parametrize("jobs", [1, 2])
def test_prints_go_to_standard_error(write, jobs):
    mine = write("def start(self): print('in start'); os.write(1, b'raw')", top="print('on loading')")
    done = cli("compare", *FLAGS, "--policy", f"{mine},lru", "--jobs", jobs)
    assert len(json.loads(done.stdout)["results"]) == 2
    assert all(text in done.stderr for text in ("on loading", "in start", "raw"))


@pytest.mark.parametrize("mode", ["serving", "sequential"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def rank(self, run): return 1 / 0", "ZeroDivisionError"),
        ("def rank(self, run): return float('nan')", "NaN"),
        ("def rank(self, run): import numpy; return numpy.ones(2)", "one number"),
        ("def cut(self, run): pass", "cut returned None"),
        ("def rank(self): return 0", "cannot be called as rank(self, run)"),
        ("queues = 'two'", "must be a number"),
        ("def reclaim(self, pool, blocks): pool.evict(None, 0, 1)", "line 4"),
    ],
)
def test_the_blame_goes_to_the_setting_at_fault(write, body, cause, mode):
    sound, broken = write("def rank(self, run): return 0", name="sound.py"), write(body)
    error = rows(sound, cpu_policy=broken, cpu_capacity="16blocks", mode=mode)[0]["error"]
    assert f"--cpu-policy {broken} failed" in error
    assert cause in error
    assert "sound.py" not in error


def test_a_router_without_route(write):
    assert "it has no route method" in rows("lru", replicas=2, router=write("pass", base="Router"))[0]["error"]


def test_a_class_that_cannot_be_copied_fails_its_row():
    class Mine(kvsim.Policy):
        def __init__(self):
            self.lock = threading.Lock()

    assert "cannot be copied" in rows(Mine)[0]["error"]


@pytest.mark.parametrize("bug", [TypeError, KeyError, NotImplementedError])
def test_a_bug_in_kvsim_is_not_the_users(write, monkeypatch, bug):
    def broken(*_):
        raise bug("kvsim's own")

    monkeypatch.setattr(runner, "simulate", broken)
    with pytest.raises(bug, match="kvsim's own"):
        rows(write("def rank(self, run): return 0"))
