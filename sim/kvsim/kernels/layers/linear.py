"""A dense product with 16-bit, FP8 or 4-bit weights."""

import torch
from torch import Tensor
from torch.nn import functional

from kvsim.kernels import triton_kernels
from kvsim.kernels.layers.weights import Fp8Weights, Precision, Weights, make_weights

__all__ = ["Linear", "Precision", "make_linear"]


class Linear:
    """Takes bf16 [tokens, columns] to bf16 [tokens, rows]. Quantizing the input is part of the work."""

    def __init__(self, weights: Weights, rows: int, columns: int) -> None:
        self.weights, self.rows, self.columns = weights, rows, columns

    def __call__(self, x: Tensor, plain: bool = False) -> Tensor:
        """`plain` takes torch's own operations even where Triton is present."""
        if self.columns < self.weights.columns:
            x = functional.pad(x, (0, self.weights.columns - self.columns))
        if plain or not triton_kernels.runs_on(x.device):
            out = self.weights.multiply(x)
        else:
            from kvsim.kernels.triton_kernels.products import multiply

            out = multiply(x, self.weights)
        return out[:, : self.rows].contiguous()


def make_linear(rows: int, columns: int, precision: Precision, generator: torch.Generator) -> Linear:
    """With random weights, on the generator's device. Quantized ones are padded, as their kernels need."""
    unit = 1 if precision == "16-bit" else 16
    weights = make_weights(1, rows + -rows % unit, columns + -columns % unit, precision, generator, Fp8Weights)
    return Linear(weights, rows, columns)
