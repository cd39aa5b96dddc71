"""How far kvsim's latencies were from those of live servers, by class of model and GPU."""

from typing import NamedTuple

from kvsim.config.settings import Settings
from kvsim.costs.gpu import Gpu
from kvsim.costs.host import HOSTS
from kvsim.costs.model import Model


class Accuracy(NamedTuple):
    """Mean absolute errors of a load's mean times, in percent."""

    loads: int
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
    elif model.weights.active_in_fp8:
        kind = "dense FP8 models"
    else:
        kind = "dense 16-bit models" if model.bytes_per_weight == 2 else "dense quantized models"
    return f"{kind} on the {'H100 or H200' if gpu.kind in ('h100', 'h200') else gpu.kind.upper() or gpu.device}"


def describe_accuracy(settings: Settings) -> str:
    """Says how far to trust the latencies of a setup."""
    if settings.host == HOSTS["none"]:
        return "the host is left out, so latencies are lower than a server's"
    if settings.host.is_users:
        return f"the host is {settings.host}; `kvsim validate` gives its error on your server"
    name = _unmeasured_feature(settings) or class_of(settings.model, settings.gpu)
    if name not in MEASURED:
        return f"no latency error was measured for {name}; `kvsim validate` gives it for your server"
    loads, ttft, tpot = MEASURED[name]
    return (
        f"against live servers, latencies of {name} were off by {ttft}% in TTFT and {tpot}% in TPOT "
        f"(mean of {loads} load{'s' if loads > 1 else ''}, in-sample)"
    )


def _unmeasured_feature(settings: Settings) -> str | None:
    features = {
        f"--engine {settings.engine}": settings.engine != "vllm",
        "speculative decoding": settings.speculative is not None,
        "expert parallelism": settings.expert_ranks > 1 or (settings.expert_parallel and settings.model.experts > 0),
        "--no-detailed-steps": not settings.detailed_steps,
    }
    return next((name for name, is_used in features.items() if is_used), None)
