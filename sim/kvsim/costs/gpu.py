"""GPUs: their datasheets, and the profiles measured on them."""

import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from kvsim.costs.profile import Profile, read_profile
from kvsim_base.errors import unknown

_MIB = 1 << 20


class Shares(NamedTuple):
    """What vLLM's kernels reach of a datasheet's rates. The presets' are fitted to aiconfigurator's timings of them."""

    flops: float = 0.7
    bandwidth: float = 0.9
    expert_flops: float = 0.67
    fp8_speed_up: float = 1.8


class Gpu(msgspec.Struct, frozen=True, eq=False):
    """A kind of GPU, with the figures from which its memory and times follow."""

    name: str
    memory_bytes: int
    flops_per_s: float  # dense, in 16 bits
    memory_bytes_per_s: float
    host_bytes_per_s: float  # one direction of its PCIe link
    peer_bytes_per_s: float  # one direction, to another GPU
    own_profile: Profile | None = None
    driver_bytes: int = 615 * _MIB  # the part of the memory that CUDA never sees: an H200's, and assumed for others
    shares: Shares = Shares()

    @property
    def cuda_bytes(self) -> int:
        """The total memory as CUDA reports it, of which an engine takes its share."""
        return self.memory_bytes - self.driver_bytes

    @property
    def has_fp8(self) -> bool:
        """Whether it multiplies in FP8, as NVIDIA's cards do from Ada and Hopper on."""
        return bool(re.search(r"\b(g?h[128]00?|l40?s?|g?b[123]00)\b", self.device, re.IGNORECASE))

    @property
    def profile(self) -> Profile | None:
        return self.own_profile or shipped_profile(self.name)

    @property
    def device(self) -> str:
        """What the card calls itself, where `name` is the path of its profile."""
        return self.own_profile.device if self.own_profile else self.name

    @property
    def kind(self) -> str:
        """The name of the preset that the card is one of, if any."""
        return _kind_of(self.device)

    def __str__(self) -> str:
        return self.name


GPUS = {
    gpu.name: gpu
    for gpu in [
        Gpu("a100", 81_920 * _MIB, 312e12, 2.039e12, 32e9, 300e9, shares=Shares(0.85, 0.69)),
        Gpu("h100", 81_559 * _MIB, 989e12, 3.35e12, 64e9, 450e9, driver_bytes=480 * _MIB),
        Gpu("h200", 143_771 * _MIB, 989e12, 4.8e12, 64e9, 450e9),
        Gpu("l40s", 46_068 * _MIB, 362e12, 0.864e12, 32e9, 32e9, shares=Shares(0.66, 0.76)),
        Gpu("b200", 183_359 * _MIB, 2250e12, 7.7e12, 64e9, 900e9, shares=Shares(expert_flops=0.42, fp8_speed_up=1.2)),
    ]
}


def load_gpu(wanted: object) -> Gpu:
    """A preset by name, or a profile that `kvsim calibrate` wrote."""
    if isinstance(wanted, Gpu):
        return wanted
    name = str(wanted).strip()
    if name.lower() in GPUS:
        return GPUS[name.lower()]
    if not name.endswith(".json") and not os.path.exists(name):
        raise unknown("GPU", name, GPUS, "the path of a profile from `kvsim calibrate`")
    profile = read_profile(name)
    rates = profile.rates
    kind = _kind_of(profile.device)
    peer_bytes_per_s = GPUS[kind].peer_bytes_per_s if kind else rates.out_bytes_per_s  # else over PCIe
    measured = rates.flops_per_s, rates.memory_bytes_per_s, rates.out_bytes_per_s
    # A GPU's profile holds the memory that CUDA reports, and a CPU's holds that of an h100.
    driver_bytes = GPUS["h100"].driver_bytes if profile.device_type == "cpu" else 0
    return Gpu(name, profile.memory_bytes, *measured, peer_bytes_per_s, profile, driver_bytes, Shares(1, 1, 1))


def _kind_of(device: str) -> str:
    return next((name for name in GPUS if name in device.lower()), "")


@functools.cache
def shipped_profile(name: str) -> Profile | None:
    path = Path(__file__).parent / "presets" / f"{name}.json"
    return read_profile(path) if path.exists() else None
