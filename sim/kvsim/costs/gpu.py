"""GPUs by their datasheets."""

from dataclasses import dataclass

from kvsim_traces.errors import unknown

_MIB = 1 << 20


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int
    flops_per_s: float  # dense, in 16 bits
    memory_bytes_per_s: float
    host_bytes_per_s: float  # one direction of its PCIe link
    peer_bytes_per_s: float  # one direction, to another GPU

    def __str__(self) -> str:
        return self.name


GPUS = {
    gpu.name: gpu
    for gpu in [
        Gpu("a100", 81_920 * _MIB, 312e12, 2.039e12, 32e9, 300e9),
        Gpu("h100", 81_559 * _MIB, 989e12, 3.35e12, 64e9, 450e9),
        Gpu("h200", 143_771 * _MIB, 989e12, 4.8e12, 64e9, 450e9),
        Gpu("l40s", 46_068 * _MIB, 362e12, 0.864e12, 32e9, 32e9),
        Gpu("b200", 183_359 * _MIB, 2250e12, 7.7e12, 64e9, 900e9),
    ]
}


def load_gpu(wanted: object) -> Gpu:
    if isinstance(wanted, Gpu):
        return wanted
    name = str(wanted).strip().lower()
    if name not in GPUS:
        raise unknown("GPU", wanted, GPUS)
    return GPUS[name]
