"""Stacks of random matrices, stored as each precision stores them."""

import math
from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Precision = Literal["16-bit", "fp8", "4-bit"]
GROUP = 128
"""How many neighbouring columns share a scale."""
FP8_MAX = 448.0
_FP8_DEVIATION = 64.0


class Weights(ABC):
    """`count` matrices of one shape, which keep the variance of what they multiply."""

    bits: int
    values: Tensor
    scales: Tensor | None = None

    def __init__(self, count: int, rows: int, columns: int, generator: torch.Generator) -> None:
        self.count, self.rows, self.columns = count, rows, columns
        self.groups = math.ceil(columns / GROUP)
        self._fill(generator)

    @abstractmethod
    def _fill(self, generator: torch.Generator) -> None: ...

    @abstractmethod
    def multiply(self, x: Tensor, index: int = 0) -> Tensor:
        """The plain product of `x` and one matrix's transpose, rounded where the kernels round."""

    def _random_scales(self, generator: torch.Generator, deviation: float, *shape: int) -> Tensor:
        """For values of this deviation. They differ, so that a kernel which takes the wrong one fails its check."""
        scales = torch.empty(self.count, *shape, device=generator.device).uniform_(0.5, 1.5, generator=generator)
        return scales / (deviation * math.sqrt(self.columns))


class Bf16Weights(Weights):
    """Unquantized weights."""

    bits = 16

    def _fill(self, generator: torch.Generator) -> None:
        self.values = torch.empty(self.count, self.rows, self.columns, dtype=torch.bfloat16, device=generator.device)
        self.values.normal_(std=self.columns**-0.5, generator=generator)

    def multiply(self, x: Tensor, index: int = 0) -> Tensor:
        return x @ self.values[index].T


class Fp8Weights(Weights):
    """FP8 with one scale for a matrix. An input is rounded to FP8 too, by a scale that is fixed beforehand."""

    bits = 8
    scales: Tensor

    def _fill(self, generator: torch.Generator) -> None:
        self.values = _random_fp8(self.count, self.rows, self.columns, generator)
        self.scales = self._random_scales(generator, _FP8_DEVIATION)
        self.input_scale = torch.tensor(1 / 8, device=generator.device)  # room for 56 deviations of a normed input

    def multiply(self, x: Tensor, index: int = 0) -> Tensor:
        matrix = self.values[index].float() * self.scales[index]
        return (_rounded_to_fp8(x, self.input_scale) @ matrix.T).to(x.dtype)


class BlockFp8Weights(Weights):
    """FP8 with a scale for each square block, as DeepSeek-V3 has. An input gets one for each group of a token."""

    bits = 8
    scales: Tensor

    def _fill(self, generator: torch.Generator) -> None:
        self.values = _random_fp8(self.count, self.rows, self.columns, generator)
        self.scales = self._random_scales(generator, _FP8_DEVIATION, math.ceil(self.rows / GROUP), self.groups)

    def multiply(self, x: Tensor, index: int = 0) -> Tensor:
        scales = self.scales[index].repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
        matrix = self.values[index].float() * scales[: self.rows, : self.columns]
        grouped = functional.pad(x, (0, -self.columns % GROUP)).reshape(len(x), -1, GROUP)
        input_scales = grouped.abs().amax(2, keepdim=True).float().clamp(min=1e-10) * (1 / FP8_MAX)
        return (_rounded_to_fp8(grouped, input_scales).flatten(1)[:, : self.columns] @ matrix.T).to(x.dtype)


class IntegerWeights(Weights):
    """Integers with a scale for each group of a row, which are expanded to 16 bits to be multiplied.

    The values are [count, groups, rows, words], so that a kernel's tile is contiguous. The lowest bits of a group's
    16-bit words hold its first columns, the next bits the columns after those, and so on.
    """

    scales: Tensor

    def __init__(self, count: int, rows: int, columns: int, generator: torch.Generator, bits: int) -> None:
        self.bits = bits
        super().__init__(count, rows, columns, generator)

    def _fill(self, generator: torch.Generator) -> None:
        shape = self.count, self.groups, self.rows, GROUP * self.bits // 16
        self.values = torch.empty(shape, dtype=torch.int16, device=generator.device)
        self.values.random_(-(2**15), 2**15, generator=generator)
        self.scales = self._random_scales(generator, 2**self.bits / 12**0.5, self.groups, self.rows)

    def multiply(self, x: Tensor, index: int = 0) -> Tensor:
        levels = 1 << self.bits
        integers = torch.cat([(self.values[index] >> shift) & (levels - 1) for shift in range(0, 16, self.bits)], 2)
        matrix = (integers - levels // 2).to(x.dtype) * self.scales[index, :, :, None].to(x.dtype)
        return x @ matrix.transpose(0, 1).flatten(1)[:, : self.columns].T


def make_weights(
    count: int, rows: int, columns: int, precision: Precision, generator: torch.Generator, fp8: type[Weights]
) -> Weights:
    """A GPU that cannot multiply FP8 gets 8-bit integers: an engine there expands FP8 weights in the same way."""
    if precision == "16-bit":
        return Bf16Weights(count, rows, columns, generator)
    if precision == "fp8" and _multiplies_fp8(generator.device):
        return fp8(count, rows, columns, generator)
    return IntegerWeights(count, rows, columns, generator, bits={"fp8": 8, "4-bit": 4}[precision])


def _multiplies_fp8(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 9)


def _random_fp8(count: int, rows: int, columns: int, generator: torch.Generator) -> Tensor:
    values = torch.empty(count, rows, columns, dtype=torch.float8_e4m3fn, device=generator.device)
    for matrix in values:  # one at a time, because all of a layer's experts may not fit in a wider type
        drawn = torch.randn(rows, columns, generator=generator, device=generator.device)
        matrix.copy_(drawn.mul_(_FP8_DEVIATION).clamp_(-FP8_MAX, FP8_MAX))
    return values


def _rounded_to_fp8(x: Tensor, scales: Tensor) -> Tensor:
    return (x.float() * scales.reciprocal()).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn).float() * scales
