"""Prints how far the roofline is from the timings of vLLM's kernels that it was fitted to.

See docs/how-it-works/latency.md.
"""

import json

import pandas as pd

import inputs
from kvsim.costs.all_reduce import all_reduce_curve
from kvsim.costs.gpu import GPUS
from kvsim.costs.hf_config import load_model, model_from_fields
from kvsim.costs.kernel_sets import ENGINE
from kvsim.costs.model import Model
from kvsim.costs.roofline import Roofline

_LIVE = inputs.DATA / "live"
_EXPERT_KERNELS = 8  # those of a layer that its timing covers


def _model(name: str) -> Model:
    for path in (_LIVE / "published").glob(f"{name}_*.json"):
        return model_from_fields(name, json.loads(path.read_text())["model_config"])
    return load_model(name)


def all_reduce_us(row: pd.Series) -> float:
    return all_reduce_curve(GPUS[row.gpu], row.tp).at(row.bytes) * 1e6


def product_us(row: pd.Series) -> float:
    gpu, is_fp8 = GPUS[row.gpu], row.gemm_dtype == "fp8"
    flops_per_s = gpu.flops_per_s * gpu.shares.flops * (gpu.shares.fp8_speed_up if is_fp8 else 1)
    reading_s = row.n * row.k * (1 if is_fp8 else 2) / (gpu.memory_bytes_per_s * gpu.shares.bandwidth)
    return ((1 + is_fp8) * ENGINE.start_s + max(2 * row.m * row.n * row.k / flops_per_s, reading_s)) * 1e6


def experts_us(row: pd.Series) -> float:
    model = _model(row.model)
    kernels = ENGINE._replace(routing_skew=1.01, four_bit_slowdown=1)
    layer_s = Roofline(model, GPUS[row.gpu], row.tp, kernels=kernels).experts(row.tokens) / model.expert_layers
    return (_EXPERT_KERNELS * ENGINE.start_s + layer_s) * 1e6


def mean_errors() -> pd.DataFrame:
    """In percent, for each GPU."""
    parts = {
        "all-reduce": ("all_reduce", "tp > 1", all_reduce_us),
        "products": ("gemm", "gemm_dtype in ('bfloat16', 'fp8')", product_us),
        "experts": ("moe_layer", "routing == 'power_law_1.01'", experts_us),
    }
    errors = {}
    for name, (file, wanted, estimate_us) in parts.items():
        table = pd.read_csv(_LIVE / "operators" / f"{file}.csv").query(wanted)
        errors[name] = (100 * (table.apply(estimate_us, axis=1) / table.us - 1)).abs().groupby(table.gpu).mean()
    return pd.DataFrame(errors)


if __name__ == "__main__":
    print(mean_errors().round(0).to_string(na_rep=""))
