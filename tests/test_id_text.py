"""Ids that are compared as text share what their lists share, and reading pays only for what it uses."""

import json
import random
import subprocess
import sys
import tracemalloc

import pytest

import kvsim
from helpers import ROOT
from kvsim_base.sources import open_source
from kvsim_traces.formats import FORMATS, candidates
from kvsim_traces.lanes import LaneBuilder
from kvsim_traces.reading.id_text import text_of
from kvsim_traces.reading.records import sample_of

MOONCAKE = ROOT / "traces/samples/mooncake.jsonl"


def read(tmp_path, *id_lists):
    """Reads rows of two ids each, which are given as JSON."""
    row = '{"timestamp": 0, "input_length": 1024, "output_length": 1, "hash_ids": %s}\n'
    (tmp_path / "trace.jsonl").write_text("".join(row % ids for ids in id_lists))
    return kvsim.load_trace(tmp_path / "trace.jsonl")


def test_text_builds_the_lanes_that_lists_build():
    rng = random.Random(0)
    of_lists, of_text, seen = LaneBuilder(), LaneBuilder(), [[]]
    for _ in range(500):
        earlier = rng.choice(seen)
        new = rng.choices([1, 11, 111, -1, 2**70], k=rng.choice([1, 2, 100]))
        seen.append(earlier[: rng.choice([len(earlier), rng.randint(0, len(earlier))])] + new)
        assert of_text.add(text_of(seen[-1])) == of_lists.add(seen[-1])
    assert (of_text.parent, of_text.start) == (of_lists.parent, of_lists.start)


@pytest.mark.parametrize(
    ("first", "second", "shared_ids"),
    [
        ("[1, 0]", "[ 1\t,0 ]", 2),
        ("[1, 0]", "[1, -0]", 2),
        ("[1, 0]", "[1.0, 0]", 2),
        ("[1, 0]", '["1", "0"]', 2),
        ("[1, 0]", '"1 0"', 2),
        ("[1, 0]", '[1, "00"]', 1),
        ("[1, 2]", "[1, 22]", 1),
        ("[1, 2]", "[-1, 2]", 0),
        ('["a,b", "c"]', '["a", "b,c"]', 0),
        ('["a,b", "c"]', '["a,b", "d"]', 1),
    ],
)
def test_ids_are_alike_by_value_and_not_by_spelling(tmp_path, first, second, shared_ids):
    assert read(tmp_path, first, second).sharing()[0].tolist() == [0, 512 * shared_ids]


@pytest.mark.parametrize("ids", ["[1, 02]", "[1 2]", "[1,, 2]", "[1, -]", "[1, [2]]", "[1, 2.5]", "[1, null]", "1234"])
def test_what_is_no_list_of_ids_is_refused(tmp_path, ids):
    with pytest.raises(kvsim.InputError, match=r"line 2: (not valid JSON|hash_ids)"):
        read(tmp_path, "[1, 2]", ids)


def write_conversations(path, scopes, ids):
    calls = [{"t": 0, "in": 64 * ids, "out": 1, "hash_ids": list(range(ids))}]
    path.write_text("".join(json.dumps({"hash_id_scope": scope, "requests": calls}) + "\n" for scope in scopes))
    return path


def test_global_ids_outlast_a_conversation_with_local_ones(tmp_path):
    trace = kvsim.load_trace(write_conversations(tmp_path / "weka.jsonl", ["global", "local", "local", "global"], 2))
    assert trace.sharing()[0].tolist() == [0, 0, 0, 128]


def test_wekas_memory_does_not_follow_its_ids(tmp_path):
    files = [write_conversations(tmp_path / f"{n}.json", ["local"], 20_000) for n in range(24)]
    kvsim.load_trace(files[0])
    peaks = []
    for count in 2, 24:
        tracemalloc.start()
        kvsim.load_trace(files[:count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_no_format_that_is_left_untried_would_take_mooncakes_fields():
    source = open_source(MOONCAKE)
    sample = sample_of(source)
    assert list(candidates(sample)) == ["mooncake"]
    takers = [
        name for name, format in FORMATS.items() if format.recognises(sample) or format.claims([source], [sample])
    ]
    assert takers == ["mooncake", "table"]


def test_reading_mooncake_imports_no_other_reader():
    code = "import sys; from kvsim_traces.load import load_trace; load_trace(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code, MOONCAKE], capture_output=True, text=True, check=True).stdout
    unused = "traces.text", "formats.text", "usage.format", "benchmarks", "breaks", "storage", "csv", "dateutil"
    assert [name for name in unused if name in loaded] == []
