"""The element-wise work around attention and recurrences, fused as serving engines fuse it."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _norm(
    x: tl.tensor, x_stride: int, update: tl.tensor, summed: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr
) -> None:
    token, column = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(WIDTH))
    row = tl.load(x + token * x_stride + column, column < WIDTH, 0.0).to(tl.float32)
    if update is not None:
        row += tl.load(update + token * WIDTH + column, column < WIDTH, 0.0)
        tl.store(summed + token * WIDTH + column, row, column < WIDTH)
    tl.store(out + token * WIDTH + column, row * tl.rsqrt(tl.sum(row * row) / WIDTH + 1e-5), column < WIDTH)


def norm(x: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    _norm[(len(x),)](x, x.stride(0), None, None, out, x.shape[1])
    return out


def add_and_norm(x: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
    summed, out = x.new_empty(x.shape), x.new_empty(x.shape)
    _norm[(len(x),)](x, x.stride(0), update.contiguous(), summed, out, x.shape[1], num_warps=8)
    return summed, out


@triton.jit
def _places(
    tensor: tl.tensor, strides: tl.tuple, row: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Points to the first elements of each head in one row of [rows, heads, size], and says which of them are real."""
    head = tl.arange(0, triton.next_power_of_2(HEADS))[:, None].to(tl.int64)
    column = tl.arange(0, triton.next_power_of_2(SIZE))[None, :].to(tl.int64)
    return tensor + row * strides[0] + head * strides[1] + column * strides[2], (head < HEADS) & (column < SIZE)


@triton.jit
def _rotate_and_store(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    key_cache: tl.tensor,
    value_cache: tl.tensor,
    strides: tl.tuple,
    turns: tl.tensor,
    slots: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
) -> None:
    token, pair = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(HALF))[None, :]
    cos = tl.load(turns + token * 2 * HALF + pair, pair < HALF)
    sin = tl.load(turns + token * 2 * HALF + HALF + pair, pair < HALF)
    slot = tl.load(slots + token)
    query_at, real_query = _places(queries, strides[0], token, HEADS, HALF)
    key_at, real_key = _places(keys, strides[1], token, KV_HEADS, HALF)
    value_at, real_value = _places(values, strides[2], token, KV_HEADS, VALUE_SIZE)
    a, b = tl.load(query_at, real_query), tl.load(query_at + HALF, real_query)
    c, d = tl.load(key_at, real_key), tl.load(key_at + HALF, real_key)
    value = tl.load(value_at, real_value)
    tl.store(query_at, a * cos - b * sin, real_query)
    tl.store(query_at + HALF, b * cos + a * sin, real_query)
    cached_key = _places(key_cache, strides[3], slot, KV_HEADS, HALF)[0]
    tl.store(cached_key, c * cos - d * sin, real_key)
    tl.store(cached_key + HALF, d * cos + c * sin, real_key)
    tl.store(_places(value_cache, strides[4], slot, KV_HEADS, VALUE_SIZE)[0], value.to(tl.float32), real_value)


def rotate_and_store(
    queries: Tensor, keys: Tensor, values: Tensor, key_cache: Tensor, value_cache: Tensor, turns: Tensor, slots: Tensor
) -> None:
    tensors = queries, keys, values, key_cache.transpose(0, 1), value_cache.transpose(0, 1)
    (tokens, heads, size), (_, kv_heads, value_size) = queries.shape, values.shape
    strides = tuple(tensor.stride() for tensor in tensors)
    _rotate_and_store[(tokens,)](*tensors, strides, turns, slots, heads, kv_heads, size // 2, value_size)


@triton.jit
def _gated_norm(
    mixed: tl.tensor, gates: tl.tensor, gate_stride: int, out: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr
) -> None:
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1) * 16 + tl.arange(0, 16)[:, None]
    column = head * SIZE + tl.arange(0, SIZE)[None, :]
    x = tl.load(mixed + token * HEADS * SIZE + column, head < HEADS, 0.0).to(tl.float32)
    gate = tl.load(gates + token * gate_stride + column, head < HEADS, 0.0).to(tl.float32)
    x *= tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / SIZE + 1e-5)
    tl.store(out + token * HEADS * SIZE + column, x * gate * tl.sigmoid(gate), head < HEADS)


def gated_norm(mixed: Tensor, gates: Tensor) -> Tensor:
    tokens, heads, size = mixed.shape
    out = torch.empty_like(mixed)
    _gated_norm[(tokens, triton.cdiv(heads, 16))](mixed, gates, gates.stride(0), out, heads, size)
    return out
