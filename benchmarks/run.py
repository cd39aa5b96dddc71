"""Runs the benchmarks, or those named, and prints a Markdown table. See docs/performance.md."""

import sys
from collections.abc import Iterator
from pathlib import Path

import inputs
from harness import Figure, Process, ratio
from kvsim.version import build_kind

SIZES_GIB = [2**power for power in range(15)]


def _sweep(name: str, trace: Path, block_size: int, target: str, rounds: int) -> Figure:
    shared = ("--model", "llama-3.1-8b", "--block-size", block_size, "--format", "json")
    peer = Process("kvcache-simulator", "sweep", "--trace", trace, "--no-progress", *shared)
    capacities = ",".join(f"{size}GiB" for size in SIZES_GIB)
    settings = ("--mode", "sequential", "--policy", "fifo,lru,belady", "--capacity", capacities, "--warmup", 0.5)
    ours = Process("kvsim", "compare", trace, "--trace-block-size", block_size, *settings, *shared)
    figure = ratio(f"kvcache-simulator / kvsim: {name}", peer, ours, target, rounds)
    return Figure(
        figure.name, figure.ratios, target, f"{figure.detail}; {peer.peak_mib():.0f} / {ours.peak_mib():.0f} MiB"
    )


def sweeps() -> Iterator[Figure]:
    yield _sweep("conversation", inputs.conversation(), 512, ">= 1", 5)


def core() -> Iterator[Figure]:
    fine = inputs.sequential(block_size=16)
    yield ratio("16-token / 512-token blocks", fine, inputs.sequential(), "<= 1.5")
    serving = inputs.replay(inputs.conversation(), step_ms=20, max_num_seqs=64, capacity="131072blocks")
    yield ratio("Serving with a fixed step / sequential", serving, fine, "<= 10")


GROUPS = {group.__name__: group for group in (sweeps, core)}

if __name__ == "__main__":
    if build_kind() != "compiled" or not inputs.DATA.is_dir() or not set(sys.argv[1:]) <= set(GROUPS):
        sys.exit(f"Needs the compiled build and the public traces in KVSIM_TEST_DATA. Groups: {', '.join(GROUPS)}")
    print("| Ratio | Median (range) | Target | Medians |\n|---|--:|---|---|")
    for name in sys.argv[1:] or GROUPS:
        for figure in GROUPS[name]():
            print(figure, flush=True)
