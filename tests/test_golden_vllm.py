"""Request by request against results recorded from the real vLLM."""

import pytest

from helpers import DATA, GOLDEN, needs_data
from recorder.goldens import differences, load

FEATURES = ("async", "offload", "admission", "priority", "spec", "swa", "mamba")
PUBLIC = [*DATA.glob("golden/vllm/*.json"), *(p for f in FEATURES for p in DATA.glob(f"golden/vllm2/vllm2_{f}_*.json"))]


def each(paths):
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: path.stem)


@each(GOLDEN.glob("vllm*/*.json"))
def test_made_up_trace(path):
    assert differences(*load(path)) == {}


@needs_data
@pytest.mark.one_build
@each(path for path in PUBLIC if "edge" not in path.name)
def test_public_trace(path):
    assert differences(*load(path)) == {}


def test_a_difference_is_found():
    golden, rows = load(GOLDEN / "vllm" / "vllm_sched_edge_bs512_n20.json")
    finish_ms, steps = golden["per_request"]["finish_ms"][7], golden["totals"]["steps"]
    golden["per_request"]["finish_ms"][7] += 1
    golden["totals"]["steps"] += 1
    expected = {7: {"finish_ms": (finish_ms + 1, finish_ms)}, "totals": {"steps": (steps + 1, steps)}}
    assert differences(golden, rows) == expected
