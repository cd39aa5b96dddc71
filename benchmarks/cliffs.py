"""Times every part at its default settings, as a multiple of plain LRU, and prints a Markdown table.

python cliffs.py [GROUP ...]

The rows come from the registries, so a new part gets one by itself. Each is one simulation of the conversation trace,
which is already loaded, in CPU time. Plain LRU is timed anew for each group, on the same requests.
"""

import functools
import json
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import inputs
import kvsim
from harness import Process
from kvsim.config.version import build_kind
from kvsim.costs.hf_config import presets
from kvsim.engines import ENGINES
from kvsim.fleet.routers import ROUTERS
from kvsim.scheduling.orders import QUEUE_ORDERS
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from kvsim_base.errors import InputError
from kvsim_policies import POLICIES

Settings = dict[str, Any]
_HOST = {"cpu_capacity": "1TiB"}
_FLEET = {"model": "llama-3.1-70b", "tp": 4, "replicas": 8}
_HYBRID = {"model": "nemotron-h-8b"}
_MACHINES = [("h100", 1), ("h100", 2), ("h100", 4), ("h100", 6), ("h100", 8), ("h200", 8), ("b200", 8), ("b200", 16)]
_MOST_MIB = 2048


class Row(NamedTuple):
    name: str
    cpu_s: float
    lru_s: float
    remark: str = ""

    def __str__(self) -> str:
        return f"{self.name} | {self.cpu_s / self.lru_s:.1f}x | {self.cpu_s:.2f} s | {self.remark}"


@functools.cache
def _conversation() -> kvsim.Trace:
    return kvsim.load_trace(inputs.conversation())


@functools.cache
def _agents() -> kvsim.Trace:
    """Unlike the conversation trace, it says which turns belong together."""
    return kvsim.generate("agent", requests=5000)


@functools.cache
def _token_ids() -> kvsim.Trace:
    """Marconi's cache needs a trace that holds its answers. Here 100 chats at a time take 10 turns each."""

    def rows() -> Iterator[dict[str, Any]]:
        for index in range(5000):
            chat, turn = index // 1000 * 100 + index % 100, index % 1000 // 100
            tokens = range(chat * 10_000, chat * 10_000 + 400 * (turn + 1))
            yield {"ts": index / 3, "input_tokens": [*tokens[:-200]], "output_tokens": [*tokens[-200:]]}

    return kvsim.load_trace(inputs.write("token-ids.jsonl", rows()))


def _with_attributes(trace: Path) -> Path:
    def rows() -> Iterator[dict[str, Any]]:
        with trace.open() as lines:
            for index, row in enumerate(map(json.loads, lines)):
                opening = row["hash_ids"][:2][-1]  # the first id is a system prompt that nearly all share
                yield row | {"tenant": f"team-{opening % 20}", "priority": index % 3, "session_id": f"s-{opening}"}

    return inputs.write(f"attributes-{trace.name}", rows())


def _cpu_s(trace: kvsim.Trace, settings: Settings) -> float:
    work, start_s = inputs.replay(trace, **settings), time.process_time()
    work()
    return time.process_time() - start_s


@functools.cache
def _lru_s(trace: Callable[[], kvsim.Trace]) -> float:
    return min(_cpu_s(trace(), {}) for _ in range(3))


def _row(name: str, settings: Settings, trace: Callable[[], kvsim.Trace] = _conversation, remark: str = "") -> Row:
    return Row(name, _cpu_s(trace(), settings), _lru_s(trace), remark or _REMARKS[trace])


def _flagged(settings: Settings, trace: Callable[[], kvsim.Trace] = _conversation) -> Row:
    """A row that is named by its flags."""
    return _row(f"`{' '.join(_flags(settings))}`", settings, trace)


def _flags(settings: Settings) -> list[str]:
    words: list[str] = []
    for name, value in settings.items():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return words


@functools.cache
def _prioritized() -> kvsim.Trace:
    return kvsim.load_trace(_with_attributes(inputs.conversation()))


_REMARKS = {
    _conversation: "",
    _agents: "on the agent workload",
    _token_ids: "on token ids",
    _prioritized: "with attributes",
}


def policies() -> Iterator[Row]:
    for name in POLICIES:
        if name == "marconi":
            yield _flagged({"policy": name, "engine": "marconi"}, _token_ids)
        else:
            yield _flagged({"policy": name})


def engines() -> Iterator[Row]:
    for name in ENGINES:
        settings = {"engine": name} | (_HYBRID if name == "megatron" else {})
        yield _flagged(settings, _token_ids if name == "marconi" else _conversation)
    yield _flagged({"engine": "sglang", "mode": "serving"})
    yield _flagged({"mode": "sequential"})


def _family(fields: Settings) -> str:
    return str(fields.get("model_type"))


def _models() -> Iterator[tuple[str, str]]:
    """The name and the --model of each preset, and of one stored config of each family that has no preset."""
    yield from ((name, name) for name in presets())
    families = set(map(_family, presets().values()))
    for config in sorted((inputs.DATA / "models").glob("*/config.json")):
        if (family := _family(json.loads(config.read_text()))) not in families:
            families.add(family)
            yield f"{family} ({config.parent.name.partition('--')[2]})", str(config)


def _smallest_machine(model: str) -> Settings:
    """The first on which the model's pool holds the trace's longest prompt."""
    longest_tokens = _conversation().prompt_tokens.max()
    for gpu, tp in _MACHINES:
        try:
            memory = Scenario(*expand({"policy": "lru", "model": model, "gpu": gpu, "tp": tp})).memory
        except InputError:
            continue
        if memory.capacity_blocks * memory.block_size >= longest_tokens * len(memory.groups):
            return {"gpu": gpu, "tp": tp}
    raise SystemExit(f"{model} fits none of {_MACHINES}")


def models() -> Iterator[Row]:
    for name, model in _models():
        machine = _smallest_machine(model)
        yield _row(name, {"model": model} | machine, remark=f"on {machine['tp']} x {machine['gpu']}")


def tiers() -> Iterator[Row]:
    for more in (
        {},
        {"cpu_policy": "vllm-arc"},
        {"tier_rules": "modelled"},
        {"cpu_write": "back"},
        {"disk_capacity": "8TiB"},
        _FLEET,
        _FLEET | {"cpu_write": "back"},
        _FLEET | {"cpu_shared": True},
        {"model": "gpt-oss-20b"},
        _HYBRID,
    ):
        yield _flagged(_HOST | more)
    yield _flagged({"preemption": "swap"})
    yield _flagged(_HOST | {"hints": "resume", "prefetch_s": 1}, _agents)


def fleets() -> Iterator[Row]:
    for name in ROUTERS:
        yield _flagged({"replicas": 8, "router": name})
    yield _flagged({"replicas": 4, "prefill_replicas": 4})
    yield _flagged({"sessions": 32}, _agents)


def scheduling() -> Iterator[Row]:
    for name in QUEUE_ORDERS:
        yield _flagged(
            {"scheduling_policy": name} | ({"engine": "sglang", "mode": "serving"} if name == "lpm" else {}),
            _prioritized,
        )
    yield _flagged({"cache_aware_admission_window": 16})
    yield _flagged({"async_scheduling": False})
    yield _flagged({"speculative": "method=eagle:tokens=3:rate=0.7"})
    yield _flagged({"token_eviction": "start=32:recent=128:max=672"})


def _whole_process(trace: Path, settings: Settings) -> tuple[float, float]:
    """The CPU seconds and the peak MiB of a `kvsim compare`."""

    def children_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start_s, peak_mib = children_s(), Process("kvsim", "compare", trace, *_flags(settings)).peak_mib()
    return children_s() - start_s, peak_mib


def scale() -> Iterator[Row]:
    settings = {"policy": "lru", "async_scheduling": True} | _FLEET
    cpu_s, peak_mib = _whole_process(_with_attributes(inputs.copies(84, 10**6)), settings)
    lru_s, _ = _whole_process(inputs.conversation(), settings)
    remark = f"{peak_mib:,.0f} MiB of {_MOST_MIB:,}{', missed' * (peak_mib > _MOST_MIB)}; 83 times the requests"
    yield Row("A million requests with attributes, on 8 replicas, whole process", cpu_s, lru_s, remark)


GROUPS = {group.__name__: group for group in (policies, engines, models, tiers, fleets, scheduling, scale)}

if __name__ == "__main__":
    if build_kind() != "compiled" or not inputs.DATA.is_dir() or not set(sys.argv[1:]) <= set(GROUPS):
        sys.exit(f"Needs the compiled build and the public traces in KVSIM_TEST_DATA. Groups: {', '.join(GROUPS)}")
    print("| Group | Part | Multiple of LRU | CPU time | Remark |\n|---|---|--:|--:|---|")
    for group in sys.argv[1:] or GROUPS:
        _lru_s.cache_clear()
        for row in GROUPS[group]():
            print(f"| {group} | {row} |", flush=True)
