"""A trace of tokens keeps them in memory, and only there."""

import json
import pickle

import numpy as np
import pytest

import kvsim
from helpers import SAMPLES

PROMPTS = [[1, 2, 3, 4], [1, 2, 9], [1, 2], [2**31, 2**70, 5], [1, 2, 9, 8, 7]]


@pytest.fixture
def trace(tmp_path):
    rows = [{"timestamp": -time + 9, "input_tokens": ids, "output_length": 1} for time, ids in enumerate(PROMPTS)]
    rows.insert(2, {"timestamp": 3, "input_tokens": [6, 6]})  # is skipped, for want of an output length
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return kvsim.load_trace(tmp_path / "log.jsonl", skip_bad_rows=True)


def prompts_of(trace):
    return [trace.prompts.ids(trace.prompts.of(request)) for request in range(len(trace))]


def test_tokens_follow_their_requests(trace):
    assert prompts_of(trace) == PROMPTS[::-1]
    assert trace.prompts.row.tolist() == [5, 4, 3, 1, 0]
    assert prompts_of(trace.head(2)) == [PROMPTS[4], PROMPTS[3]]
    assert prompts_of(trace.take(np.array([3, 0]))) == [PROMPTS[1], PROMPTS[4]]


def test_tokens_are_neither_pickled_nor_saved(trace, tmp_path):
    trace.save(tmp_path / "saved.parquet")
    for copy in (pickle.loads(pickle.dumps(trace)), kvsim.load_trace(tmp_path / "saved.parquet")):
        assert (copy.prompts, copy.fingerprint()) == (None, trace.fingerprint())


@pytest.mark.parametrize("name", ["mooncake.jsonl", "ragpulse", "table.csv", "azure.csv"])
def test_other_ids_are_not_tokens(name):
    assert kvsim.load_trace(SAMPLES / name).prompts is None
