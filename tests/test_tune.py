"""Searching a policy's options."""

import json

import pytest

import kvsim

pytest.importorskip("optuna")
pytestmark = pytest.mark.one_build
SETUP = {"capacity": "6GiB", "mode": "sequential", "jobs": 1}
TRACE = kvsim.generate(requests=400)


def rates(policies, **settings):
    return list(kvsim.compare(TRACE, policies, **SETUP, **settings).summary.hit_rate)


def test_it_finds_the_best_of_the_first_part_and_reports_on_the_rest():
    tuning = kvsim.tune(TRACE, "slru:protected_threshold=1..4", trials=24, fit_share=0.25, **SETUP)
    everything = rates([f"slru:protected_threshold={n}" for n in (1, 2, 3, 4)], limit=100)
    assert len(set(everything)) > 1
    assert rates([tuning.policy], limit=100) == [max(everything)]
    tested = tuning.comparison.summary
    assert list(tested.policy) == list(dict.fromkeys(["lru", "slru", tuning.policy]))
    assert (set(tested.requests), list(tested.hit_rate)) == ({300}, rates(list(tested.policy), warmup=0.25))


def test_the_search_sees_nothing_of_the_rest_and_ignores_the_workers():
    space = "ttl:seconds=0.1..1000"
    short = kvsim.tune(TRACE, space, trials=10, limit=200, **SETUP)
    long = kvsim.tune(TRACE, space, trials=10, fit_share=0.25, **SETUP | {"jobs": 2})
    assert short.to_dict()["trials"] == long.to_dict()["trials"]


def test_a_users_policy_for_a_latency_and_its_failing_trials(kvsim_cli, tmp_path):
    source = """
import kvsim
class Mine(kvsim.Policy):
    def __init__(self, sign):
        self.sign = sign
    def rank(self, run):
        return run.time_s / self.sign
"""
    (tmp_path / "my.py").write_text(source)
    flags = "--limit 300 --capacity 6GiB --metric ttft_mean_ms --trials 16 --jobs 1 --format json"
    done = kvsim_cli("tune", "--policy", "my.py:Mine:sign=-1|0|1", *flags.split())
    document = json.loads(done.out)
    times = {trial["options"]["sign"]: trial["value"] for trial in document["trials"]}
    assert (done.code, times["0"], document["best"]["value"]) == (0, None, min(times["-1"], times["1"]))
    assert "trials failed" in done.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--policy lru", "nothing to search"),
        ("--policy ttl:seconds=1..8,lru-k:k=1..3", "one policy at a time"),
        ("--policy ttl:seconds=8..1", "the lower first"),
        ("--policy ttl:seconds=-5..1", "0 or more"),
        ("--policy ttl:second=1..8", "has no option"),
        ("--policy ttl:seconds=1..8 --capacity 1GiB,2GiB", "one value"),
        ("--policy ttl:seconds=1..8 --mode sequential --limit 20 --trials 1 --metric ttft_p99_ms", "--mode serving"),
    ],
)
def test_bad_input(kvsim_cli, flags, words):
    done = kvsim_cli("tune", *flags.split())
    assert (done.code, words in done.err) == (2, True), done.err
