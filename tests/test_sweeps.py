"""However a sweep is run, and whatever happens to its workers, the results are the same."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kvsim
from helpers import cli
from kvsim.sweep import clusters, sweep, workers
from kvsim_base.files import cache_folder

pytestmark = pytest.mark.one_build
GRID = {"capacities": "5GiB,10GiB,20GiB", "limit": 300}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
POLICY_FILE = """
import os, pathlib, signal, time
import kvsim

class Mine(kvsim.Policy):
    '''Logs each run, and at 10 GiB does once what the file `order` says.'''

    def start(self):
        here = pathlib.Path(__file__).parent
        with open(here / "log", "a") as log:
            print(self.context.capacity_blocks, file=log)
        if self.context.capacity_blocks == 5120 and (here / "order").exists():
            order = (here / "order").read_text()
            if order != "always die":
                (here / "order").unlink()
            os.kill(os.getpid(), signal.SIGKILL) if "die" in order else time.sleep(600)

    def rank(self, run):
        return run.hits
"""
LAZY_POLICY_FILE = """
import pathlib
import kvsim

class Mine(kvsim.Policy):
    '''Runs the file `order` once, at 10 GiB.'''

    def start(self):
        order = pathlib.Path("order")
        if self.context.capacity_blocks == 5120 and order.exists():
            import subprocess
            subprocess.run(["sh", order.rename("done")], check=True)
            raise KeyboardInterrupt

    def rank(self, run):
        from helper import SIGN
        return SIGN * run.tick
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "my.py").write_text(POLICY_FILE)
    return f"{tmp_path}/my.py:Mine"


def results(policies, **how):
    comparison = kvsim.compare(None, policies, **GRID, **how)
    return comparison.to_dict()["results"], comparison.requests.to_csv(), comparison.timeline.to_csv()


def test_jobs_and_executors_agree():
    class Local(kvsim.Policy):
        def rank(self, run):
            return -run.blocks

    policies = ["lru", "learned", "belady", Local]
    with ThreadPoolExecutor(3) as threads:
        assert results(policies, jobs=1) == results(policies, jobs=2) == results(policies, executor=threads)


def test_a_sweep_spreads_by_itself_when_that_pays(monkeypatch):
    spread, on_cores = [], workers.on_cores
    monkeypatch.setattr(
        workers, "on_cores", lambda trace, left, jobs: spread.append(len(left)) or on_cores(trace, left, jobs)
    )
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(sweep, "_PROBE_S", 0)
    outcomes = []
    for pays_from_s in (0, float("inf")):
        monkeypatch.setattr(workers, "PAYS_FROM_S", pays_from_s)
        outcomes.append(results("lru,lfu"))
    assert (spread, outcomes[0]) == ([6, 0], outcomes[1])


def test_a_local_worker_dies(mine, tmp_path):
    expected = results(["lru", mine], jobs=1)
    (tmp_path / "order").write_text("die")
    assert results(["lru", mine], jobs=2) == expected
    assert not (tmp_path / "order").exists()
    (tmp_path / "order").write_text("always die")
    assert ["error" in row for row in results(["lru", mine], jobs=2)[0]] == [False] * 3 + [True] + [False] * 2


def test_a_dask_worker_dies(mine, tmp_path):
    import distributed

    expected = results(["lru", mine], jobs=1)
    (tmp_path / "order").write_text("die")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        assert results(["lru", mine], dask=cluster.scheduler_address) == expected
        assert not (tmp_path / "order").exists()

        (tmp_path / "lazy.py").write_text(LAZY_POLICY_FILE)
        (tmp_path / "helper.py").write_text("SIGN = -1")
        lazy = [f"{tmp_path}/lazy.py:Mine"]
        assert results(lazy, dask=cluster.scheduler_address) == results(lazy, jobs=1)


def test_dask_without_workers_says_so_and_gives_up(monkeypatch, capsys):
    import distributed

    monkeypatch.setattr(clusters, "_POLL_S", 0.05)
    monkeypatch.setattr(clusters, "_PATIENCE_S", 0.2)
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        pytest.raises(kvsim.InputError, match="no workers"),
    ):
        results("lfu", dask=cluster.scheduler_address)
    assert capsys.readouterr().err.count("has no workers") == 1


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_after_ctrl_c_a_sweep_resumes(mine, tmp_path, jobs):
    def runs():
        return (tmp_path / "log").read_text().split() if (tmp_path / "log").exists() else []

    (tmp_path / "order").write_text("hang")
    flags = "--capacity 2GiB,3GiB,5GiB,10GiB --limit 300 --format csv --policy".split()  # noqa: SIM905
    command = [sys.executable, "-m", "kvsim", "compare", *flags, mine, "--jobs", jobs]
    handler = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731 - a shell may ignore it for us
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=handler) as process:
        while (tmp_path / "order").exists() and process.poll() is None:
            time.sleep(0.02)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130

    (tmp_path / "log").unlink()
    resumed = subprocess.run(command, capture_output=True, text=True)
    assert "Resumed" in resumed.stderr
    assert "1024" not in runs()
    assert resumed.stdout == subprocess.run(command, capture_output=True, text=True).stdout
    assert "1024" in runs()
    assert list(cache_folder().iterdir()) == []


def sweep_in(folder, *flags):
    return cli(
        "compare", "--capacity", "2GiB,10GiB", "--limit", 200, "--jobs", 1, "--format", "json", *flags, cwd=folder
    )


def rows_of(done):
    return json.loads(done.stdout)["results"]


@pytest.mark.parametrize(
    ("policy", "edit"),
    [
        ("my.py:Mine", ""),
        ("my.py:Mine", "echo 'SIGN = 1' > helper.py"),
        ("my.py:Mine", "sed -i.old 's/SIGN [*]/-SIGN */' my.py"),
        ("package.my:Mine", ""),
        ("package.my:Mine", "echo 'SIGN = 1' > helper.py"),
    ],
)
def test_code_that_is_edited_during_a_sweep_is_not_resumed(tmp_path, policy, edit):
    (tmp_path / "package").mkdir()
    files = {"my.py": LAZY_POLICY_FILE, "package/my.py": LAZY_POLICY_FILE, "helper.py": "SIGN = -1", "order": edit}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert sweep_in(tmp_path, "--policy", policy).returncode == 130
    resumed = sweep_in(tmp_path, "--policy", policy)
    assert ("Resumed" in resumed.stderr) == (not edit)
    assert rows_of(resumed) == rows_of(sweep_in(tmp_path, "--policy", policy, "--no-resume"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("edited", [None, "my.py", "gpu.json", "kvsim/cache/__init__.py"])
def test_a_failed_output_keeps_the_simulations_of_unchanged_code(tmp_path, edited):
    shutil.copytree(Path(kvsim.__file__).parent, tmp_path / "kvsim")  # `python -m` runs this copy
    shutil.copy(tmp_path / "kvsim/costs/presets/h100.json", tmp_path / "gpu.json")
    (tmp_path / "my.py").write_text("import kvsim\nclass Mine(kvsim.Policy):\n    leaves_only = False\n")
    flags = "--policy", "my.py:Mine", "--gpu", "gpu.json"
    assert sweep_in(tmp_path, *flags, "--requests-out", "/dev/full").returncode == 2
    if edited:
        text = (tmp_path / edited).read_text()
        (tmp_path / edited).write_text(text.replace("H100", "H101") if edited == "gpu.json" else f"{text}# edited\n")
    assert ("Resumed: 2 of 2" in sweep_in(tmp_path, *flags).stderr) == (not edited)


def test_all_sweeps_of_a_curve_survive_an_interruption(tmp_path):
    (tmp_path / "my.py").write_text(
        "import kvsim, os\nclass Mine(kvsim.Policy):\n    def start(self):\n"
        "        with open('log', 'a') as log: log.write('.')\n"
        "        if os.path.getsize('log') == 5: raise KeyboardInterrupt\n"
    )
    command = "curve", "--policy", "my.py:Mine", "--points", 3, "--target", 0.9, "--limit", 200, "--jobs", 1
    assert cli(*command, cwd=tmp_path).returncode == 130
    resumed = cli(*command, cwd=tmp_path)
    so_far = (tmp_path / "log").stat().st_size
    assert cli(*command, cwd=tmp_path).stdout == resumed.stdout
    assert (tmp_path / "log").stat().st_size - so_far == so_far - 1  # only the interrupted one was repeated
