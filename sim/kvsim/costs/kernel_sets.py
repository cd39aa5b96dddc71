"""How the kernels of a live engine differ from those of `kvsim calibrate`. See docs/how-it-works/latency.md."""

from typing import NamedTuple


class KernelSet(NamedTuple):
    start_s: float
    """What even the smallest step takes in a CUDA graph, for each kernel that an engine would run."""
    attention_speed: float
    """Of prefill attention, as a share of a matrix product's."""
    fp8_speed: float
    expert_speed: float
    four_bit_slowdown: float
    """Of the arithmetic of experts whose weights must first be unpacked."""
    routing_skew: float
    """The exponent of the experts' popularity. A trained router has favourites, and a random one has none."""


ENGINE = KernelSet(
    start_s=3.5e-6, attention_speed=0.85, fp8_speed=1.0, expert_speed=1.0, four_bit_slowdown=2.6, routing_skew=1.0
)
CALIBRATION = KernelSet(
    start_s=2.5e-6, attention_speed=0.68, fp8_speed=1.1, expert_speed=1.2, four_bit_slowdown=1.0, routing_skew=0.0
)
