"""The time of an all-reduce among the GPUs of one host.

The figures are from NVIDIA's aiconfigurator (Apache-2.0, commit 095f58a), which timed vLLM's own all-reduce of 16-bit
values in a CUDA graph. Between 4 and 8 MiB, vLLM changes from its own kernel to NCCL.
"""

from kvsim.costs.gpu import Gpu
from kvsim.costs.step import Curve

_SIZES_BYTES = [16 << 10, 128 << 10, 1 << 20, 4 << 20, 8 << 20, 256 << 20]
_MEASURED_US: dict[str, dict[int, tuple[float, ...]]] = {
    "a100": {
        2: (5.3, 5.7, 10.7, 25.2, 89.7, 1428),
        4: (6.0, 7.8, 18.3, 41.5, 118, 1921),
        8: (6.5, 11.4, 21.7, 45.4, 129, 2170),
    },
    "b200": {
        2: (7.1, 7.4, 13.1, 33.7, 50.6, 529),
        4: (7.4, 8.1, 18.4, 30.0, 43.2, 681),
        8: (8.1, 9.4, 17.2, 26.3, 39.2, 715),
    },
    "h100": {
        2: (4.5, 4.8, 8.3, 20.2, 45.0, 885),
        4: (4.8, 5.8, 12.8, 30.2, 53.5, 1180),
        8: (5.3, 7.9, 15.0, 30.8, 50.7, 1091),
    },
    "h200": {
        2: (4.6, 4.8, 8.4, 20.5, 43.0, 887),
        4: (4.8, 5.8, 12.1, 29.8, 51.8, 1182),
        8: (5.2, 7.9, 14.1, 28.4, 48.4, 1052),
    },
    "l40s": {
        2: (6.2, 11.0, 60.2, 229, 450, 14062),
        4: (17.5, 59.6, 361, 1649, 3322, 108478),
        8: (27.4, 108, 583, 4014, 8168, 240074),
    },
}
_START_S = 8e-6
_LINK_SHARE = 0.85


def is_measured(gpu: Gpu, tp: int) -> bool:
    return tp in _MEASURED_US.get(gpu.kind, {})


def all_reduce_curve(gpu: Gpu, tp: int) -> Curve:
    """Gives the seconds by bytes. A group that was not measured takes the next larger one's, or else the largest's."""
    if gpu.kind not in _MEASURED_US:
        return Curve(_SIZES_BYTES, [link_s(gpu, 2 * (tp - 1) / tp * size) for size in _SIZES_BYTES])
    by_tp = _MEASURED_US[gpu.kind]
    nearest = min((size for size in by_tp if size >= tp), default=max(by_tp))
    return Curve(_SIZES_BYTES, [us / 1e6 for us in by_tp[nearest]])


def link_s(gpu: Gpu, sent_bytes: float) -> float:
    """An estimate from the rate of the link between two GPUs."""
    return _START_S + sent_bytes / (gpu.peer_bytes_per_s * _LINK_SHARE)
