"""A program against the first release, run in a copy of this folder. Do not adapt it to later code."""

# ruff: noqa: PT017, PT018

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from plugins import EveryField, EveryHook

import kvsim
from kvsim.token_eviction import TokenEvictor

trace = kvsim.load_trace("trace.parquet")
made = kvsim.generate(workload="chat", requests=20, rate=2, seed=1)
made.save("made.jsonl")
assert len(kvsim.load_trace(Path("made.jsonl"), trace_block_size=16)) == len(made) == len(trace.head(20))
assert trace.duration_s > 0 and trace.origin.name == "trace.parquet" and isinstance(kvsim.__version__, str)
assert pickle.loads(pickle.dumps(trace)).fingerprint() == trace.fingerprint()

policies = ["lru", EveryHook, EveryHook(weight=2), "plugins.py:EveryHook:weight=3"]
comparison = kvsim.compare(trace, policies, ["1GiB", "9000blocks"], limit=40, replicas=2, router=EveryField, jobs=1)
assert isinstance(comparison, kvsim.Comparison) and "error" not in comparison.summary
assert list(comparison.summary["policy"][:3]) == ["lru", "EveryHook", "EveryHook:weight=2"]
assert len(comparison.summary) == 8 and len(comparison.requests) == 8 * 40
assert {"request", "hit_tokens", "arrival_ms", "first_token_ms", "finish_ms", "replica"} <= set(comparison.requests)
assert {"policy", "time_s", "used_blocks", "running"} <= set(comparison.timeline)
assert all(isinstance(note, str) for note in comparison.notes) and "hit rate" in repr(comparison)

with ThreadPoolExecutor(2) as executor:
    small = kvsim.compare(trace="trace.parquet", policies="lru,lfu", capacities="1GiB", limit=40, executor=executor)
assert small.plot("hit-rate", path="plot.svg").axes and Path("plot.svg").exists()
small.save_baseline("fresh.json")
result = kvsim.check("fresh.json", 0.5, update=True, jobs=1)
result.assert_passed()
assert isinstance(result, kvsim.Check) and result and result.passed and result.to_dict()["passed"]
assert "Passed" in result.to_markdown() and "<testsuite" in result.to_junit()

curve = kvsim.curve(trace, policy="lru", target=0.5, points=3)
assert curve.sizing["capacity_blocks"][0] > 0 and curve.to_dict()["target"] == 0.5
assert kvsim.break_even(model="llama-3.1-8b", gpu="profile.json")["results"][0]["recompute_ms"] > 0

evictor = TokenEvictor(prompt_tokens=64, block_size=16, start=16, recent=16, max=48)
evictor.observe(np.random.default_rng(0).random((2, 4, 64, 64)))
assert len(evictor.evict()) == 2

try:
    kvsim.compare(trace, "no-such-policy")
except kvsim.InputError as error:
    assert isinstance(error, ValueError)
    print("finished")
