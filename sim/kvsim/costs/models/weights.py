"""Adds up a model's weights, and their bytes as the checkpoint stores them."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from kvsim.costs.models.layer import Layer, Matrix
from kvsim.costs.models.quantization import Scheme


class Weights(msgspec.Struct, frozen=True):
    """The weights of all layers, without the embeddings and the output head."""

    shared: int
    """Those that every token passes through."""
    shared_bytes: float
    experts: int
    """Those of the routed experts."""
    expert_bytes: float
    looked_up: int
    """Those of the layers' own embeddings, which stay at 16 bits."""
    active: int
    """Those that one token passes through."""
    active_in_fp8: int
    """Those of the active ones whose products are taken in FP8."""
    experts_in_fp8: bool
    by_precision: tuple[tuple[str, int], ...]


def add_up(stack: list[list[Layer]], scheme: Scheme) -> Weights:
    weights: Counter[str] = Counter()
    by_precision: Counter[str] = Counter()
    sizes = {"shared": 0.0, "experts": 0.0, "lookup": 0.0}
    active = active_in_fp8 = 0
    experts_in_fp8 = False
    for index, layer, matrix in _matrices(stack):
        precision = scheme.precision(index, layer, matrix)
        part = matrix.role if matrix.role in sizes else "shared"
        weights[part] += matrix.weights
        sizes[part] += matrix.weights * precision.bits / 8
        by_precision[precision.label] += matrix.weights
        active += layer.active_weights(matrix)
        if precision.fp8_products:
            active_in_fp8 += layer.active_weights(matrix)
            experts_in_fp8 |= part == "experts"
    counted = weights["shared"], sizes["shared"], weights["experts"], sizes["experts"], weights["lookup"]
    return Weights(*counted, active, active_in_fp8, experts_in_fp8, tuple(by_precision.most_common()))


def _matrices(stack: list[list[Layer]]) -> Iterator[tuple[int, Layer, Matrix]]:
    for index, layers in enumerate(stack):
        for layer in layers:
            yield from ((index, layer, matrix) for matrix in layer.matrices() if matrix.weights)
