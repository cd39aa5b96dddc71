"""How far kvsim's latencies were from those of live servers, by class of model and GPU."""

from typing import NamedTuple

from kvsim.costs.gpu import Gpu
from kvsim.costs.model import Model


class Accuracy(NamedTuple):
    """Mean absolute errors of a load's mean times, in percent."""

    points: int
    ttft: int
    tpot: int


# benchmarks/latency.py prints these, and a test holds them to it.
MEASURED: dict[str, Accuracy] = {}


def class_of(model: Model, gpu: Gpu) -> str:
    """Names the class, as in "dense FP8 models on the H100 or H200"."""
    if model.mamba_layers:
        kind = "models with recurrent layers"
    elif model.experts:
        kind = "expert models" if model.attention.kv_heads else "expert models with MLA"
    else:
        bits = 8 * model.bytes_per_weight
        kind = f"dense {'16-bit' if bits > 12 else 'FP8' if model.weights.active_in_fp8 else 'quantized'} models"
    return f"{kind} on the {'H100 or H200' if gpu.kind in ('h100', 'h200') else gpu.kind.upper() or gpu.device}"


def describe_accuracy(model: Model, gpu: Gpu) -> str:
    name = class_of(model, gpu)
    if (error := MEASURED.get(name)) is None:
        return f"latencies were not compared with a live server for {name}; check yours with `kvsim validate`"
    loads = f"{error.points} load{'s' if error.points > 1 else ''}"
    return f"against live vLLM servers, {name} were off by {error.ttft}% in TTFT and {error.tpot}% in TPOT ({loads}, in-sample)"
