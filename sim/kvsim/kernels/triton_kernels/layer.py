"""The element-wise parts of a transformer layer, fused as serving engines fuse them."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _gate(gate_up: tl.tensor, out: tl.tensor, width: int, TILE: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inside = column < width
    gate = tl.load(gate_up + 2 * row * width + column, inside).to(tl.float32)
    up = tl.load(gate_up + (2 * row + 1) * width + column, inside).to(tl.float32)
    tl.store(out + row * width + column, gate * tl.sigmoid(gate) * up, inside)


def gate(gate_up: Tensor) -> Tensor:
    tokens, width = gate_up.shape[0], gate_up.shape[1] // 2
    out = torch.empty(tokens, width, dtype=gate_up.dtype, device=gate_up.device)
    _gate[(tokens, triton.cdiv(width, 2048))](gate_up, out, width, 2048)
    return out


@triton.jit
def _rotate_and_store(
    qkv: tl.tensor,
    turns: tl.tensor,
    slots: tl.tensor,
    kv: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    head = (tl.program_id(1) * TILE + tl.arange(0, TILE))[:, None]
    pair = tl.arange(0, HALF)[None, :]
    real = head < HEADS + 2 * KV_HEADS
    source = qkv + (token * (HEADS + 2 * KV_HEADS) + head) * 2 * HALF + pair
    a, b = tl.load(source, real), tl.load(source + HALF, real)
    is_value = head >= HEADS + KV_HEADS
    cos = tl.where(is_value, 1.0, tl.load(turns + token * 2 * HALF + pair))
    sin = tl.where(is_value, 0.0, tl.load(turns + token * 2 * HALF + HALF + pair))
    cached = kv + (tl.load(slots + token) * 2 * KV_HEADS + head - HEADS) * 2 * HALF + pair
    first, second = a * cos - b * sin, b * cos + a * sin
    tl.store(source, first, head < HEADS)
    tl.store(source + HALF, second, head < HEADS)
    tl.store(cached, first, real & (head >= HEADS))
    tl.store(cached + HALF, second, real & (head >= HEADS))


def rotate_and_store(qkv: Tensor, turns: Tensor, slots: Tensor, kv: Tensor) -> None:
    tokens, all_heads, size = qkv.shape
    kv_heads = kv.shape[2]
    _rotate_and_store[(tokens, triton.cdiv(all_heads, 16))](
        qkv, turns, slots, kv, all_heads - 2 * kv_heads, kv_heads, size // 2, 16
    )
