"""Products of tokens and weights, for dense layers and for routed experts, in each format of `layers.weights`."""

from typing import Literal

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvsim.kernels.layers.weights import BlockFp8Weights, Fp8Weights, IntegerWeights, Weights
from kvsim.kernels.triton_kernels.activations import activate_tile, quantize, quantize_groups
from kvsim.kernels.triton_kernels.routing import Routing, route, sum_parts
from kvsim.kernels.triton_kernels.tile_sums import GROUP, sum_floats, sum_integers
from kvsim.kernels.triton_kernels.tiles import Tile, tile_for_dense, tile_for_experts

_TILES_TOGETHER = tl.constexpr(8)  # so many tiles of tokens read the same weights while those are in the cache


def multiply(x: Tensor, weights: Weights) -> Tensor:
    """A dense product. Where cuBLAS has the format, it is the fastest."""
    if isinstance(weights, Fp8Weights):
        values, scales = quantize(x.contiguous(), weights.input_scale), (weights.input_scale, weights.scales[0])
        return torch._scaled_mm(values, weights.values[0].T, *scales, out_dtype=x.dtype, use_fast_accum=True)
    if isinstance(weights, IntegerWeights):
        tile, splits = tile_for_dense(weights, len(x))
        parts = _product(x, weights, tile, splits=splits)
        return sum_parts(parts.view(len(x), splits, -1)) if splits > 1 else parts
    return weights.multiply(x)


def apply_experts(x: Tensor, logits: Tensor, up: Weights, down: Weights, active: int, gated: bool) -> Tensor:
    up_tile, down_tile = (tile_for_experts(weights, len(x) * active) for weights in (up, down))
    routing = route(logits.contiguous(), active, up_tile.tokens)
    inner = _product(x, up, up_tile, routing, "gated" if gated else "ungated")
    return sum_parts(_product(inner, down, down_tile, routing).view(len(x), active, -1))


def _product(
    x: Tensor,
    weights: Weights,
    tile: Tile,
    routing: Routing | None = None,
    activation: Literal["gated", "ungated"] | None = None,
    splits: int = 1,
) -> Tensor:
    """A row for each split of each choice, or of each token if there is no routing.

    An expert's first product is activated, and its second weighted by the choice's share.
    """
    choices, experts, shares = routing or (None, None, None)
    count = routing.shares.numel() if routing else len(x)
    tiles = len(routing.experts) if routing else triton.cdiv(count, tile.tokens)
    out = x.new_empty(count * splits, weights.rows // 2 if activation == "gated" else weights.rows)
    inputs = quantize_groups(x.contiguous()) if isinstance(weights, BlockFp8Weights) else (x.contiguous(), None)
    tensors = *inputs, weights.values, weights.scales, choices, experts, None if activation else shares, out
    sizes = count, count // len(x), tiles, weights.rows, weights.columns, out.shape[1]
    constants = weights.bits, activation, tile.tokens, tile.rows, tile.columns, tile.stages
    grid = tiles * triton.cdiv(weights.rows, tile.rows), splits
    _multiply_tile[grid](*tensors, *sizes, *constants, num_warps=tile.warps, num_stages=tile.stages)
    return out


@triton.jit(do_not_specialize=["count", "choices_an_input", "tiles"])
def _multiply_tile(
    x: tl.tensor,
    x_scales: tl.tensor | None,
    weights: tl.tensor,
    scales: tl.tensor,
    choices: tl.tensor | None,
    experts: tl.tensor,
    shares: tl.tensor | None,
    out: tl.tensor,
    count: int,
    choices_an_input: int,
    tiles: int,
    rows: int,
    columns: int,
    out_width: int,
    BITS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    TOKENS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    program, row_tiles, groups = tl.program_id(0), tl.cdiv(rows, ROWS), tl.cdiv(columns, GROUP)
    tile, row_tile = tl.swizzle2d(program // row_tiles, program % row_tiles, tiles, row_tiles, _TILES_TOGETHER)
    choice = tile * TOKENS + tl.arange(0, TOKENS)
    if choices is None:
        expert, real = 0, choice < count
    else:
        expert, choice = tl.load(experts + tile).to(tl.int64), tl.load(choices + choice)
        real = choice >= 0
        if expert < 0:
            return

    source = (choice // choices_an_input).to(tl.int64)
    row = (row_tile * ROWS + tl.arange(0, ROWS)) % rows  # rows beyond the last wrap around, and are not stored
    x += source * columns
    if x_scales is not None:
        x_scales += source * groups
        scales += (expert * tl.cdiv(rows, GROUP) + row_tile * ROWS // GROUP) * groups
    if weights.dtype.element_ty.is_floating():
        weights += (expert * rows + row) * columns
        total = sum_floats(x, x_scales, real, weights, scales, columns, COLUMNS, STAGES)
    else:
        first = expert * groups * rows + row
        weights += first * (GROUP * BITS // 16)
        total = sum_integers(x, real, weights, scales + first, rows, columns, BITS, STAGES)

    if shares is not None:
        total *= tl.load(shares + choice, real)[:, None]
    result = total.to(tl.bfloat16)
    if ACTIVATION is not None:
        result = activate_tile(result, ACTIVATION == "gated")
    part = choice.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
    written = row_tile * result.shape[1] + tl.arange(0, result.shape[1])[None, :]
    tl.store(out + part[:, None] * out_width + written, result, real[:, None] & (written < out_width))
