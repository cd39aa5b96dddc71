"""Checks each kernel's output, times it on this device, and fits the cost models into a profile."""

import importlib.metadata
import platform
import time
from collections.abc import Callable, Sequence

import torch

from kvsim.config.version import VERSION
from kvsim.costs.gpu import GPUS
from kvsim.costs.hf_config import load_model, model_from_fields
from kvsim.costs.model import Model
from kvsim.costs.profile import FORMAT_VERSION, Profile
from kvsim.kernels import triton_kernels
from kvsim.kernels.calibration import host_work, steps, transfers
from kvsim.kernels.calibration.bench import Bench
from kvsim_base.errors import InputError

_GPU_SHAPES = [("llama-3.1-8b", 1), ("llama-3.1-70b", 4), ("qwen3-32b", 1)]
_CPU_SHAPE = {"num_hidden_layers": 4, "hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
_CPU_SHAPE |= {"intermediate_size": 384, "vocab_size": 2048}


def calibrate(
    device: str | None = None,
    quick: bool = False,
    shapes: Sequence[tuple[Model, int]] = (),
    announce: Callable[[str], None] = lambda _: None,
) -> Profile:
    """`shapes` are the (model, tensor parallelism) to time steps for; the default depends on the device."""
    started_s = time.monotonic()
    bench = Bench(_device(device), quick)
    if not shapes:
        presets = [(load_model(name), tp) for name, tp in _GPU_SHAPES[: 1 if quick else None]]
        shapes = presets if bench.on_gpu else [(model_from_fields("tiny", _CPU_SHAPE), 1)]
    for model, tp in shapes:
        steps.check_measurable(model, tp)
    try:
        with torch.inference_mode():
            announce("Timing memory, the link and swaps")
            rates = transfers.peak_rates(bench)
            swaps = transfers.fit_swaps(bench)
            announce("Timing slot mapping and the sampling mask")
            slot_mapping, mask = host_work.time_slot_mapping(bench), host_work.time_mask(bench)
            fits = []
            for model, tp in shapes:
                announce(f"Timing steps of {model} at TP {tp}")
                fits.append(steps.fit_steps(bench, model, tp))
    except torch.OutOfMemoryError:
        raise InputError("the GPU ran out of memory; free it, or pass --quick or a smaller --model") from None
    libraries = ["torch", "numpy"]
    if triton_kernels.runs_on(bench.device):
        libraries.append("triton")
    versions = {"kvsim": VERSION, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in libraries}
    properties = torch.cuda.get_device_properties(bench.device) if bench.on_gpu else None
    return Profile(
        format_version=FORMAT_VERSION,
        device=properties.name if properties else f"CPU ({platform.machine()})",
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


def _device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name not in ("cuda", "cpu"):
        raise InputError(f"--device {name}: choose cuda or cpu; CUDA_VISIBLE_DEVICES picks among GPUs")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch sees no GPU; install a CUDA build of torch, or use --device cpu")
    return torch.device(name, 0) if name == "cuda" else torch.device(name)
