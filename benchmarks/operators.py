"""Times the kernels of `kvsim calibrate` beside an engine's, as NVIDIA's aiconfigurator measured them.

    python operators.py [TABLE ...]

Needs a GPU that the tables have rows for. They are in live/operators, in the folder that KVSIM_TEST_DATA names.
The engine's times are from another card of the same kind, and another run. Ours use the format that calibration
has for a row's number of bits: one FP8 scale for a dense matrix, and integers for every kind of 4-bit weight.
"""

import csv
import functools
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from kvsim.costs.hf_config import load_model
from kvsim.costs.models.feed_forward import Experts
from kvsim.kernels.calibration.bench import Bench, Work
from kvsim.kernels.layers.feed_forward import RoutedExperts
from kvsim.kernels.layers.latent import LatentMixer
from kvsim.kernels.layers.linear import Linear, Precision, make_linear
from kvsim.kernels.layers.mixer import Share
from kvsim.kernels.layers.step import Step, lay_out

DATA = Path(os.environ.get("KVSIM_TEST_DATA", Path(__file__).parent.parent.parent / "shared"))
Row = dict[str, str]
_NEAR = 1.3
_PRECISIONS: dict[str, Precision] = {
    "bfloat16": "16-bit",
    "fp8": "fp8",
    "fp8_block": "fp8",
    "int4_wo": "4-bit",
    "nvfp4": "4-bit",
    "w4a16_mxfp4": "4-bit",
}
_MODELS = {
    "deepseek-v3": "deepseek-ai--DeepSeek-V3",
    "gpt-oss-120b": "openai--gpt-oss-120b",
    "kimi-k2.5": "moonshotai--Kimi-K2.5",
    "minimax-m2.5": "MiniMaxAI--MiniMax-M2.5",
    "mixtral-8x7b": "mistralai--Mixtral-8x7B-v0.1",
    "qwen3-30b-a3b": "Qwen--Qwen3-30B-A3B",
}


def dense_product(row: Row, generator: torch.Generator) -> list[Work]:
    tokens, columns = int(row["m"]), int(row["k"])
    x = _random(tokens, columns, generator)
    copies = _linears(int(row["n"]), columns, _PRECISIONS[row["gemm_dtype"]], generator)
    return [functools.partial(linear, x) for linear in copies[: _turns(tokens)]]


def routed_experts(row: Row, generator: torch.Generator) -> list[Work]:
    """From the router's logits to the weighted sum, with the skew of routing that the row names."""
    layer, routed = _experts(row["model"], int(row["tp"]), _PRECISIONS[row["dtype"]], generator)
    tokens = int(row["tokens"])
    x = _random(tokens, layer.width, generator)
    logits = [_logits(row["routing"], tokens, layer, generator) for _ in range(_turns(tokens))]
    return [functools.partial(routed, x, each) for each in logits]


def mla_decode(row: Row, generator: torch.Generator) -> list[Work]:
    """DeepSeek-V3's whole attention module at TP 8, with its FP8 projections."""
    model, kv_dtype = load_model("deepseek-v3"), "fp8" if row["kv_cache_dtype"] == "fp8" else "bf16"
    sequences = lay_out([], [(int(row["context_tokens"]), 1, int(row["batch_size"]))])
    step, slots = Step(sequences, generator.device), sequences[-1].end
    share = Share(model.hidden_size, 8, "fp8", "fp8", kv_dtype, slots, len(sequences), generator)
    mixers = [LatentMixer(model.attention, share) for _ in range(4 if slots < 1 << 20 else 1)]
    return [functools.partial(mixer.prepare(step), share.random(step.tokens, share.width)) for mixer in mixers]


OPERATORS: dict[str, Callable[[Row, torch.Generator], list[Work]]] = {
    "gemm": dense_product,
    "moe_layer": routed_experts,
    "mla_decode_layer": mla_decode,
}
"""For each table, a few calls that each do a row's work. They take turns, so that the GPU's cache does not help."""


def _turns(tokens: int) -> int:
    return 8 if tokens <= 1024 else 2


def _random(tokens: int, width: int, generator: torch.Generator) -> Tensor:
    return torch.randn(tokens, width, generator=generator, dtype=torch.bfloat16, device=generator.device)


@functools.lru_cache(1)
def _linears(rows: int, columns: int, precision: Precision, generator: torch.Generator) -> list[Linear]:
    return [make_linear(rows, columns, precision, generator) for _ in range(_turns(1))]


@functools.lru_cache(1)
def _experts(name: str, tp: int, precision: Precision, generator: torch.Generator) -> tuple[Experts, RoutedExperts]:
    model = load_model(str(DATA / "models" / _MODELS[name]))
    layer = next(layer for layer, _ in model.layers if isinstance(layer, Experts))
    return layer, RoutedExperts(layer, tp, precision, generator)


def _logits(routing: str, tokens: int, layer: Experts, generator: torch.Generator) -> Tensor:
    """Balanced tokens take the experts in turn. Otherwise experts are as popular as the tables' power law says."""
    device, experts = generator.device, layer.experts
    if routing == "balanced":
        order = torch.randperm(experts, generator=generator, device=device)
        firsts = torch.arange(tokens, device=device)[:, None] * layer.active_experts
        return ((order - firsts) % experts < layer.active_experts).bfloat16()
    power = 1 - float(routing.removeprefix("power_law_"))
    least, most = (1, 0.8 * tokens) if tokens * layer.active_experts > experts else (0.01, 2)
    drawn = torch.rand(experts, generator=generator, device=device)
    popularity = (least**power + drawn * (most**power - least**power)) ** (1 / power)
    waits = torch.empty(tokens, experts, device=device).exponential_(generator=generator)
    return torch.log(popularity / waits).bfloat16()  # the shortest waits are a sample without replacement


def _time_us(bench: Bench, calls: list[Work]) -> float:
    def in_turn() -> None:
        for call in calls:
            call()

    return 1e6 * bench.device_s("operator", in_turn) / len(calls)


def compare(table: str) -> None:
    device = torch.device("cuda", torch.cuda.current_device())
    card, bench, generator = torch.cuda.get_device_name(), Bench(device, quick=True), torch.Generator(device)
    with (DATA / "live" / "operators" / f"{table}.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["gpu"].upper() in card]
    if not rows:
        print(f"{table} has no rows for the {card}")
        return
    generator.manual_seed(0)
    ratios = []
    for row in rows:
        ours_us, theirs_us = _time_us(bench, OPERATORS[table](row, generator)), float(row["us"])
        ratios.append(ours_us / theirs_us)
        shape = " ".join(value for key, value in row.items() if key not in ("gpu", "vllm", "us"))
        print(f"{table} {shape:<48} {ours_us:8.1f} us / {theirs_us:8.1f} us = {ratios[-1]:.2f}x", flush=True)
    slow, fast = sum(ratio > _NEAR for ratio in ratios), sum(ratio < 1 / _NEAR for ratio in ratios)
    spread = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
    print(f"{table} on the {card}: median {spread} of the engine's time")
    print(f"Of {len(rows)} rows, {slow} are over {_NEAR} times as slow, and {fast} over {_NEAR} times as fast\n")


if __name__ == "__main__":
    tables = sys.argv[1:] or list(OPERATORS)
    if not (torch.cuda.is_available() and (DATA / "live").is_dir() and set(tables) <= set(OPERATORS)):
        sys.exit(f"Needs a GPU, and live/operators in KVSIM_TEST_DATA. Tables: {', '.join(OPERATORS)}")
    for table in tables:
        compare(table)
