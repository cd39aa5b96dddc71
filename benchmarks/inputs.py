"""The benchmarks' traces, in a scratch folder. Those of ids are made from the public conversation trace."""

import functools
import gzip
import itertools
import json
import os
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kvsim
from kvsim.deployment.replay_input import ReplayInput
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Outcome, simulate

DATA = Path(os.environ.get("KVSIM_TEST_DATA", Path(__file__).parent.parent.parent / "shared"))
TOKENIZER = os.environ.get("KVSIM_TOKENIZER", "HuggingFaceTB/SmolLM2-135M-Instruct")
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


@functools.cache
def copies(count: int, requests: int | None = None) -> Path:
    """Copies of the trace one after another, each with ids of its own."""
    rows = conversation_rows()
    span_ms, ids = rows[-1]["timestamp"] + 3000, max(max(row["hash_ids"]) for row in rows) + 1
    moved = (
        row | {"timestamp": row["timestamp"] + copy * span_ms, "hash_ids": [id + copy * ids for id in row["hash_ids"]]}
        for copy in range(count)
        for row in rows
    )
    return write(f"copies-{count}-{requests}.jsonl", itertools.islice(moved, requests))


def fine_ids(row: dict[str, Any], size: int) -> list[int]:
    """The row's ids, if each stood for `size` tokens and not 512."""
    parts = 512 // size
    return [id * parts + part for id in row["hash_ids"] for part in range(parts)][: -(-row["input_length"] // size)]


def fine_grained() -> Path:
    return write("fine.jsonl", (row | {"hash_ids": fine_ids(row, 16)} for row in conversation_rows()[:3000]))


def flat_blocks(size: int) -> Path:
    """Each full block as one access, in libCacheSim's fastest format, oracleGeneral."""
    ids = np.concatenate(
        [np.array(fine_ids(row, size)[: row["input_length"] // size], "u8") for row in conversation_rows()]
    )
    accesses = np.zeros(len(ids), [("time", "<u4"), ("id", "<u8"), ("size", "<u4"), ("next", "<i8")])
    accesses["id"], accesses["size"] = ids + 1, 1
    accesses.tofile(SCRATCH / f"flat-{size}.bin")
    return SCRATCH / f"flat-{size}.bin"


def chat_rows(requests: int, turns: int = 5, stamped: bool = False) -> Iterator[dict[str, Any]]:
    """Conversations of made-up words under one system prompt, which opens with the time if it is `stamped`."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 6))) for _ in range(5000)]

    def message(role: str, count: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(rng.choices(words, k=count))}

    rules, history = message("system", 200)["content"], []
    for index in range(requests):
        history = [*(history if index % turns else []), message("user", 100)]
        system = {"role": "system", "content": f"The time is {index}. " * stamped + rules}
        answer = message("assistant", 60)
        yield {
            "timestamp": 1_767_225_600 + index,
            "request": {"model": "m", "messages": [system, *history]},
            "response": {"choices": [{"message": answer, "finish_reason": "stop"}]},
        }
        history.append(answer)


@functools.cache
def chat_log(requests: int, turns: int = 5, stamped: bool = False) -> Path:
    return write(f"chat-{requests}-{turns}-{stamped}.jsonl", chat_rows(requests, turns, stamped))


def _row(at_ms: int, ids: list[int], output_tokens: int = 100) -> dict[str, Any]:
    return {"timestamp": at_ms, "input_length": 512 * len(ids) - 7, "output_length": output_tokens, "hash_ids": ids}


def long_conversations(count: int = 4, turns: int = 3000) -> Path:
    """They take turns, and each turn adds one id."""
    prompts = ([*range(one * turns, one * turns + turn + 1)] for turn in range(turns) for one in range(count))
    return write("long.jsonl", (_row(1000 * index, ids) for index, ids in enumerate(prompts)))


# Awkward shapes by their size, and the size to try. Half of that size is the yardstick.
SHAPES: dict[str, tuple[Callable[[int], Iterable[dict[str, Any]]], int]] = {
    "one conversation of 3,000 turns": (lambda n: (_row(1000 * i, [*range(i + 1), -i - 1]) for i in range(n)), 3000),
    "one document left at 1,000 points": (
        lambda n: (_row(1000 * i, [*range(n if i == 0 else i * 617 % n), -i - 1]) for i in range(n)),
        1000,
    ),
    "100,000 requests at one time": (lambda n: (_row(0, [i % 50, 50 + i]) for i in range(n)), 100_000),
    "a million-token prompt": (lambda n: (_row(i, [*range(n), -i - 1], 2000) for i in range(20)), 1953),
}


def replay(trace: Path | kvsim.Trace, **settings: object) -> functools.partial[Outcome]:
    """One simulation of a trace that is already loaded, as work to time."""
    (point,) = expand({"policy": "lru", **settings})
    loaded = kvsim.load_trace(trace) if isinstance(trace, Path) else trace
    return functools.partial(simulate, ReplayInput(loaded, point), Scenario(point))


def sequential(policy: str = "lru", block_size: int = 512) -> functools.partial[Outcome]:
    """The yardstick of the ratios within kvsim: the conversation trace in a pool of 5.12 million tokens."""
    return replay(conversation(), policy=policy, mode="sequential", block_size=block_size, capacity="5120000tokens")
