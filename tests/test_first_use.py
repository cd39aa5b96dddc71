"""What a newcomer types, and what the answers must make plain."""

import json

import pytest

import kvsim
from helpers import row, trace_of

TRACE = trace_of([row([1, 2, 3, 4, 5, n], out=3, at=50 * n) for n in range(6, 12)])


@pytest.mark.parametrize("counts", ["1..3,5", "1-3,5", ["1..2", 3, 5]])
def test_replicas_take_a_range(counts):
    assert list(kvsim.compare(TRACE, "lru", replicas=counts, jobs=1).summary["replicas"]) == [1, 2, 3, 5]


def test_a_plan_searches_a_range_of_replicas():
    plan = kvsim.plan(TRACE, replicas="2..4", slo="ttft_p99_ms=9000", jobs=1)
    assert (plan.to_dict()["searched"]["replicas"], plan.best["replicas"]) == ([2, 3, 4], 2)


@pytest.mark.parametrize(("counts", "mend"), [("4..1", "write 1..4"), ("0..2", "from 1 to"), ("1..99999999", "4,096")])
def test_a_bad_range_is_refused(counts, mend):
    with pytest.raises(kvsim.InputError, match=mend):
        kvsim.compare(TRACE, replicas=counts)
