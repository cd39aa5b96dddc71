"""What a token's values go through between two products: the activation function, and rounding to FP8."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvsim.kernels.layers.weights import FP8_MAX, GROUP

_TILE = 4096
_FP8_MAX = tl.constexpr(FP8_MAX)


@triton.jit
def activate_tile(up: tl.tensor, GATED: tl.constexpr) -> tl.tensor:
    """SwiGLU of neighbouring columns, which halves the tile's width, or else the squared ReLU."""
    wide = up.to(tl.float32)
    if GATED:
        gate, value = wide.reshape(up.shape[0], up.shape[1] // 2, 2).split()
        out = gate * tl.sigmoid(gate) * value
    else:
        out = tl.maximum(wide, 0.0) * wide
    return out


@triton.jit
def _activate(up: tl.tensor, out: tl.tensor, width: int, GATED: tl.constexpr, TILE: tl.constexpr) -> None:
    token, inputs = tl.program_id(0).to(tl.int64), 2 * width if GATED else width
    read = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    tile = activate_tile(tl.load(up + token * inputs + read, read < inputs), GATED)
    written = tl.program_id(1) * tile.shape[1] + tl.arange(0, tile.shape[1])[None, :]
    tl.store(out + token * width + written, tile, written < width)


def activate(up: Tensor, gated: bool) -> Tensor:
    tokens, inputs = up.shape
    out = up.new_empty(tokens, inputs // 2 if gated else inputs)
    _activate[(tokens, triton.cdiv(inputs, _TILE))](up, out, out.shape[1], gated, _TILE, num_warps=8)
    return out


@triton.jit
def _quantize(x: tl.tensor, scale: tl.tensor, out: tl.tensor, size: int, TILE: tl.constexpr) -> None:
    place = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    tl.store(out + place, tl.load(x + place, place < size) * tl.div_rn(1.0, tl.load(scale)), place < size)


def quantize(x: Tensor, scale: Tensor) -> Tensor:
    """FP8 values of a given scale. The conversion saturates."""
    out = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    _quantize[(triton.cdiv(x.numel(), _TILE),)](x, scale, out, x.numel(), _TILE, num_warps=8)
    return out


@triton.jit(do_not_specialize=["tokens"])
def _quantize_groups(
    x: tl.tensor, out: tl.tensor, scales: tl.tensor, tokens: int, width: int, TOKENS: tl.constexpr, GROUP: tl.constexpr
) -> None:
    token = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)[:, None]
    column = tl.program_id(1) * GROUP + tl.arange(0, GROUP)[None, :]
    inside = (token < tokens) & (column < width)
    values = tl.load(x + token * width + column, inside, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1, keep_dims=True), 1e-10) * (1 / _FP8_MAX)
    tl.store(out + token * width + column, values * tl.div_rn(1.0, scale), inside)
    tl.store(scales + token * tl.num_programs(1) + tl.program_id(1), scale, token < tokens)


def quantize_groups(x: Tensor) -> tuple[Tensor, Tensor]:
    """FP8 values, and the scale of each group of each token's columns."""
    tokens, width = x.shape
    at_once, groups = _TILE // GROUP, triton.cdiv(width, GROUP)
    out, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty(tokens, groups, dtype=torch.float32)
    _quantize_groups[(triton.cdiv(tokens, at_once), groups)](x, out, scales, tokens, width, at_once, GROUP, num_warps=8)
    return out, scales
