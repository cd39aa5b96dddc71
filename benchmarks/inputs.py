"""The benchmarks' traces, all made from the public conversation trace in a scratch folder."""

import functools
import gzip
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import kvsim
from kvsim.scenario import Scenario
from kvsim.settings import expand
from kvsim.simulate import Outcome, simulate
from kvsim.workload import Workload

DATA = Path(os.environ.get("KVSIM_TEST_DATA", Path(__file__).parent.parent.parent / "shared"))
_scratch = tempfile.TemporaryDirectory(prefix="kvsim-benchmarks-")
SCRATCH = Path(_scratch.name)


@functools.cache
def conversation_rows() -> list[dict[str, Any]]:
    with gzip.open(DATA / "traces" / "conversation_trace.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def write(name: str, rows: Iterable[dict[str, Any]]) -> Path:
    with (SCRATCH / name).open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return SCRATCH / name


@functools.cache
def conversation() -> Path:
    return write("conversation.jsonl", conversation_rows())


def replay(trace: Path | kvsim.Trace, **settings: object) -> functools.partial[Outcome]:
    """One simulation of a trace that is already loaded, as work to time."""
    (point,) = expand({"policy": "lru", **settings})
    loaded = kvsim.load_trace(trace) if isinstance(trace, Path) else trace
    return functools.partial(simulate, Workload(loaded, point), Scenario(point))


def sequential(policy: str = "lru", block_size: int = 512) -> functools.partial[Outcome]:
    """The yardstick of the ratios within kvsim: the conversation trace in a pool of 5.12 million tokens."""
    return replay(conversation(), policy=policy, mode="sequential", block_size=block_size, capacity="5120000tokens")
