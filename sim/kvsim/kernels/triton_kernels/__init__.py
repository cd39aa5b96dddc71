"""The Triton side of each kernel. Import a module of it only where `runs_on` says so."""

import functools
import importlib.util

import torch


@functools.cache
def runs_on(device: torch.device) -> bool:
    return device.type == "cuda" and importlib.util.find_spec("triton") is not None
