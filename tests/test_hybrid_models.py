"""Models with recurrent layers: Marconi's cache against its goldens, and Megatron-LM's states in the block pool."""

import functools
import json

import pytest

import kvsim
from helpers import GOLDEN, hits, row, run, trace_of

POLICY_OF = {
    "repaired": "marconi:variant=repaired:alpha={alpha}",
    "repaired_linear_own": "marconi:alpha={alpha}",
    "sglang_plus": "lru",
    "marconi_fixed": "marconi:variant=released:alpha={alpha}",
    "marconi_tuned": "marconi:variant=released",
}
RUNS = [
    golden
    for path in sorted(GOLDEN.glob("marconi/*.json"))
    for golden in json.loads(path.read_text())["runs"]
    if golden["policy"] in POLICY_OF
]
HYBRID = {"engine": "megatron", "model": "nemotron-h-8b"}


@functools.cache
def workload():
    return kvsim.load_trace(GOLDEN / "marconi" / "workload.jsonl.gz")


@pytest.mark.parametrize("golden", RUNS, ids=lambda g: f"{g['policy']}-{g['capacity_bytes']}-{g['alpha']}")
def test_marconi_goldens(golden):
    policy = POLICY_OF[golden["policy"]].format(**golden)
    result = kvsim.compare(workload(), policy, f"{golden['capacity_bytes']}B", engine="marconi")
    assert result.requests["hit_tokens"].tolist() == golden["hit_tokens"]
    assert result.to_dict()["results"][0].get("alpha") == golden["alpha"]


@pytest.mark.parametrize("mode", ["sequential", "serving"])
def test_a_hit_ends_at_a_stored_state(mode):
    """The second request finds two blocks and no state there. It leaves one, which the third can use."""
    rows = [row(ids, 70, at=1000 * at) for at, ids in enumerate([[1, 2, 3, 4, 5], [1, 2, 6, 7, 8], [1, 2, 9, 9, 9]])]
    trace = trace_of([*rows, row([1, 2, 3, 4, 5, 6], at=5000)])
    assert run(trace, mode=mode, **HYBRID)[1]["hit_tokens"] == [0, 0, 32, 64]
    assert run(trace, mode=mode)[1]["hit_tokens"] == [0, 32, 32, 64]


def test_states_have_a_budget_of_their_own():
    trace = trace_of([row([1, 2], 20), row([3, 4], 20), row([1, 2], 20)])
    one_state = {"blocks": 1000, "state_fraction": 0.2, **HYBRID}
    assert run(trace, mode="sequential", **one_state)[0]["state_slots"] == 1
    assert (hits(trace, **one_state), hits(trace, **HYBRID)) == ([0, 0, 0], [0, 0, 16])


def test_a_hybrid_is_never_simulated_in_silence():
    assert "is a hybrid" in " ".join(kvsim.compare(trace_of([row([1])]), "flop-efficiency", **HYBRID).notes)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"engine": "marconi", "mode": "serving"}, "no serving mode"),
        ({"engine": "sglang", "policy": "arc"}, "evicts whole leaves"),
        (HYBRID | {"engine": "sglang"}, "no recurrent states"),
        ({"engine": "marconi", "model": "llama-3.1-8b"}, "has no Mamba layers"),
        ({"engine": "marconi", "policy": "lfu"}, "has its own eviction"),
        ({"engine": "marconi"}, "does not hold the answers"),
        ({"policy": "marconi"}, "add --engine marconi"),
        ({"mode": "sequential", "token_eviction": "max=672"}, "use --mode serving"),
    ],
)
def test_pairings_that_make_no_sense(settings, reason):
    with pytest.raises(kvsim.InputError, match=reason):
        kvsim.compare(trace_of([row([1])]), **settings)
