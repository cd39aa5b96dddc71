"""Small traces, runs and paths that the tests share."""

import functools
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import strategies as st

import kvsim

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "golden"
SAMPLES = ROOT / "traces" / "samples"
DATA = Path(os.environ.get("KVSIM_TEST_DATA", ROOT.parent / "shared"))
seeds = st.sampled_from(range(10_000))  # `integers` would also draw on the constants of whatever source is loaded
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="set KVSIM_TEST_DATA to the folder with the public traces")


@functools.cache
def public_trace(name):
    return kvsim.load_trace(DATA / "traces" / name)


def row(ids, tokens=None, out=1, at=0, **more):
    """A Mooncake row with 16-token ids."""
    length = tokens or 16 * len(ids)
    return {"timestamp": at, "input_length": length, "output_length": out, "hash_ids": list(ids), **more}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(r) + "\n" for r in rows))
    return path


def trace_of(rows, id_tokens=16, **options):
    with tempfile.TemporaryDirectory() as folder:
        return kvsim.load_trace(write_rows(Path(folder, "t.jsonl"), rows), trace_block_size=id_tokens, **options)


def run(trace, policy="lru", blocks=10_000, **settings):
    """One simulation's summary row, and its requests by column."""
    comparison = kvsim.compare(trace, [policy], f"{blocks}blocks", **settings)
    (summary,) = comparison.to_dict()["results"]
    assert "error" not in summary, summary["error"]
    return summary, comparison.requests.astype(object).fillna(-1).to_dict("list")


def hits(trace, policy="lru", blocks=10_000, **settings):
    return run(trace, policy, blocks, mode="sequential", **settings)[1]["hit_tokens"]


def random_rows(seed, requests=40, id_tokens=8):
    """Prompts that repeat, extend and fork one another, with lengths often on a block's edge."""
    rng = random.Random(seed)
    rows, now = [], 0
    for _ in range(requests):
        ids = rng.choice(rows)["hash_ids"] if rows and rng.random() < 0.8 else []
        ids = ids[: rng.choice([len(ids), rng.randint(0, len(ids))])]
        ids = (ids + [rng.randrange(3) for _ in range(rng.randint(0 if ids else 1, 3))])[:9]
        tokens = id_tokens * len(ids) - rng.choice([0, 0, 4, rng.randrange(id_tokens)])
        now += rng.choice([0, 0, 10, 20, rng.randrange(300)])
        rows.append(row(ids, tokens, out=rng.choice([1, 2, rng.randint(1, 40)]), at=now))
    return rows


def random_scheduler(seed):
    rng = random.Random(seed)
    return {
        "max_num_batched_tokens": rng.choice([7, 24, 200]),
        "max_num_seqs": rng.choice([2, 5, 20]),
        "watermark": rng.choice([0, 0, 0.1]),
        "long_prefill_token_threshold": rng.choice([0, 0, 10]),
        "reserve_full_isl": rng.random() < 0.6,
        "async_scheduling": rng.random() < 0.7,
        "async_scheduling_depth": rng.choice([2, 2, 3]),
        "stop_tokens": rng.random() < 0.5,
    }


def cli(*arguments, cwd=None, stdin=None):
    command = [sys.executable, "-m", "kvsim", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, input=stdin, timeout=300)
