"""However a sweep is run, and whatever happens to its workers, the results are the same."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kvsim
from kvsim.sweep import sweep, workers
from kvsim_base.files import cache_folder

pytestmark = pytest.mark.one_build
GRID = {"capacities": "5GiB,10GiB,20GiB", "limit": 300}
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
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        assert results(["lru", mine], dask=cluster.scheduler_address) == expected
    assert not (tmp_path / "order").exists()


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
