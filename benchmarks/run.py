"""Runs the benchmarks, or the groups named, and prints a Markdown table. See docs/performance.md."""

import dataclasses
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import inputs
import kvsim
from harness import Figure, Process, ratio
from kvsim.config.version import build_kind
from kvsim_policies import POLICIES
from reading import explaining, reading, text

SIZES_GIB = [2**power for power in range(15)]
# The capacity is the first release's default, so that all releases and engines are timed on the same work.
FLEET = {"model": "llama-3.1-70b", "tp": 4, "replicas": 8, "capacity": "508928tokens"}
SOURCES = os.pathsep.join(str(Path(__file__).parent.parent / root) for root in ("sim", "policies", "traces"))


def _flags(**settings: object) -> list[str]:
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def _with_memory(figure: Figure, *processes: Process) -> Figure:
    peaks = " / ".join(f"{process.peak_mib():,.0f}" for process in processes)
    return dataclasses.replace(figure, detail=f"{figure.detail}; {peaks} MiB")


def _sweep(name: str, trace: Path, block_size: int, target: str, rounds: int) -> Figure:
    shared = _flags(model="llama-3.1-8b", block_size=block_size, format="json")
    peer = Process("kvcache-simulator", "sweep", "--trace", trace, "--no-progress", *shared)
    capacities = ",".join(f"{size}GiB" for size in SIZES_GIB)
    settings = _flags(mode="sequential", policy="fifo,lru,belady", capacity=capacities, warmup=0.5)
    ours = Process("kvsim", "compare", trace, "--trace-block-size", block_size, *settings, *shared)
    return _with_memory(ratio(f"kvcache-simulator / kvsim: {name}", peer, ours, target, rounds), peer, ours)


def sweep() -> Iterator[Figure]:
    yield _sweep("conversation", inputs.conversation(), 512, ">= 2.5", 9)


def large_sweeps() -> Iterator[Figure]:
    yield _sweep("ten copies", inputs.copies(10), 512, ">= 4", 3)
    yield _sweep("3,000 requests, an id for 16 tokens", inputs.fine_grained(), 16, ">= 25", 3)


def defaults() -> Iterator[Figure]:
    """Whole commands whose defaults could be slow, each beside its plainest form."""

    def compare(trace: Path, **settings: object) -> Process:
        return Process("kvsim", "compare", trace, *_flags(format="json", **{"policy": "lru"} | settings))

    trace = inputs.conversation()
    by_flops, lru = (compare(trace, policy=policy, capacity="1TiB") for policy in ("flop-efficiency", "lru"))
    yield ratio("`flop-efficiency` / LRU, 1 TiB", by_flops, lru, "<= 3", 5)
    for name, fleet in ("1 replica", {}), ("8 replicas", FLEET):
        back, through = (compare(trace, cpu_capacity="1TiB", cpu_write=way, **fleet) for way in ("back", "through"))
        yield ratio(f"`--cpu-write back` / `through`, 1 TiB, {name}", back, through, "<= 1.5", 5)
    peaks = [
        compare(inputs.long_conversations(), policy=name, capacity="1TiB").peak_mib() for name in ("belady", "lru")
    ]
    detail = " / ".join(f"{peak:,.0f}" for peak in peaks) + " MiB"
    yield Figure("`belady` / LRU: memory on 4 conversations of 3,000 turns", [peaks[0] / peaks[1]], "<= 3", detail)


def replays() -> Iterator[Figure]:
    import libcachesim

    def flat(path: Path, size: int) -> object:
        reader = libcachesim.TraceReader(str(path), libcachesim.TraceType.ORACLE_GENERAL_TRACE)
        return libcachesim.LRU(5_120_000 // size, hashpower=16 if size == 512 else 20).process_trace(reader)

    for size, target in ((512, ">= 2"), (16, ">= 40")):
        peer = functools.partial(flat, inputs.flat_blocks(size), size)
        yield ratio(f"libCacheSim / kvsim: LRU, {size}-token blocks", peer, inputs.sequential(block_size=size), target)
    fine = inputs.sequential(block_size=16)
    yield ratio("16-token / 512-token blocks", fine, inputs.sequential(), "<= 1.5")
    serving = inputs.replay(inputs.conversation(), step_ms=20, max_num_seqs=64, capacity="131072blocks")
    yield ratio("Serving with a fixed step / sequential", serving, fine, "<= 10")


def async_scheduling() -> Iterator[Figure]:
    for name, setup in (("1 replica, 20 ms steps", {"step_ms": 20, "capacity": "131072blocks"}), ("8 replicas", FLEET)):
        ahead, plain = (inputs.replay(inputs.conversation(), async_scheduling=on, **setup) for on in (True, False))
        yield ratio(f"Async scheduling / without: {name}", ahead, plain, "<= 1.3", 15)


def policies() -> Iterator[Figure]:
    lru = inputs.sequential()
    for name in [*(name for name in POLICIES if name not in ("lru", "marconi")), "flop-efficiency:leaves=true"]:
        yield ratio(f"`{name}` / LRU", inputs.sequential(name), lru, "<= 100" if name == "learned" else "<= 30", 5)


def fleet() -> Iterator[Figure]:
    variants = {
        "GPU only": {},
        "512 GiB of host memory each": {"cpu_capacity": "512GiB"},
        "4 TiB shared": {"cpu_capacity": "4TiB", "cpu_shared": True},
        "cache-aware routing": {"router": "cache-aware"},
    }
    lru = inputs.sequential(block_size=16)
    for name, settings in variants.items():
        yield ratio(
            f"8 replicas, {name} / sequential", inputs.replay(inputs.conversation(), **FLEET, **settings), lru, "<= 40"
        )


def planning() -> Iterator[Figure]:
    """24 setups of up to 64 replicas, against one run in the same process. The plan uses all cores."""
    grid = {"gpu": "h100,h200", "tp": "2,4,8", "router": "round-robin,cache-aware", "cpu_capacity": "0,512GiB"}
    trace = kvsim.load_trace(inputs.conversation())
    plan = functools.partial(kvsim.plan, trace, model=FLEET["model"], progress=False, **grid)
    one_run = functools.partial(kvsim.compare, trace, "lru", **FLEET)
    for name, ttft_ms in ("that can be met", 10_000), ("that cannot", 2000):
        search = functools.partial(plan, slo={"ttft_p99_ms": ttft_ms, "tpot_mean_ms": 50})
        yield ratio(f"A plan for targets {name} / one run of 8 replicas", search, one_run, "<= 150", 3)


def engines() -> Iterator[Figure]:
    vllm = inputs.replay(inputs.conversation(), **FLEET)
    for order in ("fcfs", "lpm"):
        settings = {"engine": "sglang", "mode": "serving", "block_size": 1, "scheduling_policy": order}
        sglang = inputs.replay(inputs.conversation(), **FLEET, **settings)
        yield ratio(f"8 replicas: SGLang, `{order}`, one-token pages / vLLM", sglang, vllm, "<= 2", 5)


def layer_groups() -> Iterator[Figure]:
    """Each model beside Llama-3.1-8B, at the block size that the model gets and with the default capacity."""
    for model, block_size in (("gpt-oss-120b", 16), ("gpt-oss-120b", 64), ("qwen3-next-80b", 576)):
        for replicas in (1, 8):
            setup = {"block_size": block_size, "replicas": replicas, "tp": 4}
            grouped, plain = (inputs.replay(inputs.conversation(), model=m, **setup) for m in (model, "llama-3.1-8b"))
            name = f"`{model}` / Llama: {block_size}-token blocks, a fleet of {replicas}"
            yield ratio(name, grouped, plain, "<= 3", 5)


def stepping() -> Iterator[Figure]:
    command = "kvsim", "compare", inputs.conversation(), *_flags(policy="lru", **FLEET)
    plain = Process(*command, "--no-decode-jump", env={"PYTHONPATH": SOURCES})
    yield ratio("8 replicas: stepping, interpreted / as installed", plain, Process(*command), ">= 20", 3)


def scale() -> Iterator[Figure]:
    flags = _flags(policy="lru", **FLEET)
    large, small = (Process("kvsim", "compare", inputs.copies(84, count), *flags) for count in (10**6, 10**5))
    yield _with_memory(ratio("Serving 1,000,000 / 100,000 requests", large, small, "<= 12", 3), large, small)


def shapes() -> Iterator[Figure]:
    """Twice the size may cost four times as much where the trace itself has four times the ids, and no more."""
    for name, (rows, size) in inputs.SHAPES.items():
        whole, half = (
            inputs.replay(inputs.write("shape.jsonl", rows(n)), capacity="200GiB") for n in (size, size // 2)
        )
        yield ratio(f"Serving {name} / half of it", whole, half, "<= 5", 3)
    many, few = (
        inputs.replay(inputs.conversation(), replicas=n, speedup=n / 8, router="cache-aware") for n in (256, 128)
    )
    yield ratio("256 / 128 replicas, cache-aware", many, few, "<= 5", 3)


def start_up() -> Iterator[Figure]:
    yield ratio(
        "`kvsim --help` / importing numpy",
        Process("kvsim", "--help"),
        Process("python", "-c", "import numpy"),
        "<= 4",
        15,
    )


_ALL = (
    sweep,
    large_sweeps,
    defaults,
    replays,
    async_scheduling,
    policies,
    fleet,
    planning,
    engines,
    layer_groups,
    stepping,
    scale,
    reading,
    text,
    explaining,
    shapes,
    start_up,
)
GROUPS = {group.__name__: group for group in _ALL}

if __name__ == "__main__":
    if build_kind() != "compiled" or not inputs.DATA.is_dir() or not set(sys.argv[1:]) <= set(GROUPS):
        sys.exit(f"Needs the compiled build and the public traces in KVSIM_TEST_DATA. Groups: {', '.join(GROUPS)}")
    print("| Ratio | Median (range) | Target | Medians |\n|---|--:|---|---|")
    for name in sys.argv[1:] or GROUPS:
        for figure in GROUPS[name]():
            print(figure, flush=True)
