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
MEASURED = {
    "dense 16-bit models on the H100 or H200": Accuracy(28, 8, 6),
    "dense FP8 models on the H100 or H200": Accuracy(75, 12, 7),
    "expert models on the H100 or H200": Accuracy(89, 15, 6),
    "expert models with MLA on the H100 or H200": Accuracy(30, 18, 11),
    "dense FP8 models on the B200": Accuracy(45, 18, 7),
    "dense 16-bit models on the A100": Accuracy(1, 10, 5),
    "dense 16-bit models on the L40S": Accuracy(1, 0, 1),
}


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


def measured_accuracy(settings: Settings) -> Accuracy | None:
    """Returns the errors of a setup's class, if they were measured at more than one load."""
    found = None if _unmeasured_feature(settings) else MEASURED.get(class_of(settings.model, settings.gpu))
    return found if found and found.loads > 1 else None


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
    if loads == 1:
        return f"{name} were compared with a live server at one load only; `kvsim validate` gives your server's error"
    return (
        f"against live servers, latencies of {name} were off by {ttft}% in TTFT and {tpot}% in TPOT "
        f"(mean of {loads} loads, in-sample)"
    )


def _unmeasured_feature(settings: Settings) -> str | None:
    features = {
        f"--engine {settings.engine}": settings.engine != "vllm",
        "prefill and decode on separate replicas": settings.prefill_replicas > 0,
        "speculative decoding": settings.speculative is not None,
        "expert parallelism": settings.expert_ranks > 1 or (settings.expert_parallel and settings.model.experts > 0),
        "--no-detailed-steps": not settings.detailed_steps,
    }
    return next((name for name, is_used in features.items() if is_used), None)
