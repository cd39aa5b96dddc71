"""A dense product with 16-bit, FP8 or 4-bit weights."""

import torch
from torch import Tensor

from kvsim.kernels.layers.weights import Fp8Weights, Precision, Weights, make_weights

__all__ = ["Linear", "Precision", "make_linear"]


class Linear:
    """Takes bf16 [tokens, columns] to bf16 [tokens, rows]. Quantizing the input is part of the work."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def __call__(self, x: Tensor, plain: bool = False) -> Tensor:
        return self.weights.multiply(x)


def make_linear(rows: int, columns: int, precision: Precision, generator: torch.Generator) -> Linear:
    """With random weights, on the generator's device."""
    return Linear(make_weights(1, rows, columns, precision, generator, Fp8Weights))
