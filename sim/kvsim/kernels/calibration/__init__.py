"""Checks each kernel's output, times it on this device, and fits the cost models into a profile."""

import importlib.metadata
import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import torch

from kvsim.config.version import VERSION
from kvsim.costs.gpu import GPUS
from kvsim.costs.hf_config import load_model, model_from_fields, presets
from kvsim.costs.model import Model
from kvsim.costs.profile import FORMAT_VERSION, Profile
from kvsim.kernels import triton_kernels
from kvsim.kernels.calibration import host_work, steps, transfers
from kvsim.kernels.calibration.bench import Bench
from kvsim_base.errors import InputError

_CHECK_BYTES = 9 << 30  # room for checking one of the default shapes
_FP8 = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
_CPU_SHAPE = {"num_hidden_layers": 4, "hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
_CPU_SHAPE |= {"intermediate_size": 384, "vocab_size": 2048}


def calibrate(
    device: str | None = None,
    quick: bool = False,
    shapes: Sequence[tuple[Model, int]] = (),
    announce: Callable[[str], None] = lambda _: None,
    kv_dtype: str = "auto",
) -> Profile:
    """`shapes` are the (model, tensor parallelism) to time steps for; the default depends on the device."""
    started_s = time.monotonic()
    bench = Bench(_device(device), quick)
    properties = torch.cuda.get_device_properties(bench.device) if bench.on_gpu else None
    device_name = properties.name if properties else f"CPU ({platform.machine()})"
    served = [(m, tp, m.kv_dtype_served(kv_dtype, device_name)) for m, tp in shapes or _default_shapes(bench)]
    for shape in served:
        steps.check_measurable(bench, *shape)
    try:
        announce("Compiling and checking the layers' kernels")
        _verify(bench, served)
        with torch.inference_mode():
            announce("Timing memory, the link and swaps")
            rates = transfers.peak_rates(bench)
            swaps = transfers.fit_swaps(bench)
            announce("Timing slot mapping and the sampling mask")
            slot_mapping, mask = host_work.time_slot_mapping(bench), host_work.time_mask(bench)
            fits = []
            for model, tp, dtype in served:
                announce(f"Timing steps of {model} at TP {tp}")
                fits.append(steps.fit_steps(bench, model, tp, dtype))
    except torch.OutOfMemoryError:
        raise InputError("the GPU ran out of memory; free it, or pass a smaller --model or a larger --tp") from None
    libraries = ["torch", "numpy"]
    if triton_kernels.runs_on(bench.device):
        libraries.append("triton")
    versions = {"kvsim": VERSION, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in libraries}
    return Profile(
        format_version=FORMAT_VERSION,
        device=device_name,
        device_type=bench.device.type,
        caveat="" if bench.on_gpu else "Timed on a CPU: it says nothing about PCIe or about any GPU.",
        versions=versions | ({"cuda": str(torch.version.cuda)} if bench.on_gpu else {}),
        quick=quick,
        calibration_s=round(time.monotonic() - started_s, 1),
        memory_bytes=properties.total_memory if properties else GPUS["h100"].memory_bytes,
        rates=rates,
        swaps=swaps,
        slot_mapping=slot_mapping,
        sampling_mask=mask,
        steps=fits,
        samples=bench.samples,
    )


def gpu_shapes() -> list[tuple[Model, int]]:
    """One or more of each class of model: dense, FP8, experts at each precision, windows, MLA and linear attention."""
    return [
        (load_model("llama-3.1-8b"), 1),
        (load_model("llama-3.1-70b"), 4),
        (load_model("qwen3-32b"), 1),
        (model_from_fields("llama-3.1-70b-fp8", presets()["llama-3.1-70b"] | _FP8), 2),
        (load_model("qwen3-30b-a3b"), 1),
        (load_model("gpt-oss-120b"), 2),
        (load_model("deepseek-v3"), 8),
        (load_model("qwen3-next-80b"), 4),
    ]


def _default_shapes(bench: Bench) -> list[tuple[Model, int]]:
    if not bench.on_gpu:
        return [(model_from_fields("tiny", _CPU_SHAPE), 1)]
    shapes = [(model, tp) for model, tp in gpu_shapes() if steps.can_time(bench, model.default_kv_dtype)]
    return shapes[:1] if bench.quick else shapes


def _verify(bench: Bench, shapes: list[tuple[Model, int, str]]) -> None:
    """On a GPU most of this is compiling, so processes share the work, and leave the kernels in Triton's cache."""
    if not bench.on_gpu or len(shapes) == 1:
        for shape in shapes:
            steps.verify(bench, *shape)
        return
    fitting = torch.cuda.get_device_properties(bench.device).total_memory // _CHECK_BYTES
    workers = max(min(len(shapes), fitting, os.cpu_count() or 1), 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for check in [pool.submit(steps.verify, bench, *shape) for shape in reversed(shapes)]:  # the longest first
            check.result()


def _device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name not in ("cuda", "cpu"):
        raise InputError(f"--device {name}: choose cuda or cpu; CUDA_VISIBLE_DEVICES picks among GPUs")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch sees no GPU; install a CUDA build of torch, or use --device cpu")
    return torch.device(name, 0) if name == "cuda" else torch.device(name)
