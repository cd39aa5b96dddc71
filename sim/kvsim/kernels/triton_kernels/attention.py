"""Fused attention for a whole batch of prefills, decodes and drafts.

A program takes a piece: a tile of queries, and a stretch of their context. Query heads that share a KV head share a
tile. Contexts are cut only where that keeps more of the GPU busy, and a second kernel then merges a tile's pieces.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from kvsim.kernels.layers.attention_plan import Launch

_LOG2_E = 1.4426950408889634

# A GPU cannot transpose bytes on their way to a product, and MLA needs its latents both ways round. So FP8 latents are
# read in pairs, and these turn either byte of two pairs into float16s that are 256 times too small.
_LOW_BYTES = tl.constexpr("""{ .reg .b32 t, sign; shl.b32 t, $1, 7; and.b32 t, t, 0x7f807f80;
    and.b32 sign, t, 0x40004000; add.u32 $0, t, sign; }""")
_HIGH_BYTES = tl.constexpr("""{ .reg .b32 t, sign; shr.u32 t, $1, 1; and.b32 t, t, 0x7f807f80;
    and.b32 sign, t, 0x40004000; add.u32 $0, t, sign; }""")
_WIDENED_SCALE = tl.constexpr(256.0)


@triton.jit
def _widened(pairs: tl.tensor, BYTES: tl.constexpr) -> tl.tensor:
    return tl.inline_asm_elementwise(BYTES, "=r,r", [pairs], tl.float16, is_pure=True, pack=2)


@triton.jit
def _masked(scores: tl.tensor, slots: tl.tensor, first_seen: tl.tensor, last_seen: tl.tensor) -> tl.tensor:
    seen = (slots[None, :] >= first_seen[:, None]) & (slots[None, :] <= last_seen[:, None])
    return tl.where(seen, scores, float("-inf"))


@triton.jit
def _softmax_turn(scores: tl.tensor, scale: float, top: tl.tensor, total: tl.tensor) -> tuple[tl.tensor, ...]:
    """Returns the shares of these keys, what becomes of earlier shares, and the rows' new top and total.

    Shares reach 2^8 and not 1, which keeps small ones within the range of FP8.
    """
    new_top = tl.maximum(top, tl.max(scores, 1) * scale - 8)
    shares, fade = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
    return shares, fade[:, None], new_top, total * fade + tl.sum(shares, 1)


@triton.jit
def _load_queries(
    queries: tl.tensor, strides: tl.tuple, token: tl.tensor, head: tl.tensor, real: tl.tensor, SIZE: tl.constexpr
) -> tl.tensor:
    column = tl.arange(0, triton.next_power_of_2(SIZE))[None, :]
    row = token.to(tl.int64) * strides[0] + head * strides[1]
    return tl.load(queries + row[:, None] + column, real[:, None] & (column < SIZE), other=0.0)


@triton.jit
def _load_tile(cache: tl.tensor, head: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    tile = cache.load([head, row, column])
    return tile.reshape(tile.shape[1], tile.shape[2])


@triton.jit(do_not_specialize=["group", "heads"])
def _attend(
    queries: tl.tensor,
    query_strides: tl.tuple,
    rotary_queries: tl.tensor,
    rotary_strides: tl.tuple,
    keys: tl.tensor,
    rotary_keys: tl.tensor,
    values: tl.tensor,
    pieces: tl.tensor,
    visible: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    weights: tl.tensor,
    scale: float,
    group: int,
    heads: int,
    SIZE: tl.constexpr,
    ROTARY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    SLOTS_LAST: tl.constexpr,
    SKIP_MASK: tl.constexpr,
) -> None:
    kv_heads = heads // group
    kv_head, fields = tl.program_id(0) % kv_heads, pieces + 7 * (tl.program_id(0) // kv_heads)
    first_row, rows, part = tl.load(fields), tl.load(fields + 1), tl.load(fields + 2)
    lo, hi, open_lo, open_hi = tl.load(fields + 3), tl.load(fields + 4), tl.load(fields + 5), tl.load(fields + 6)
    row, key = tl.arange(0, ROWS), tl.arange(0, KEYS)
    real, token, head = row < rows, (first_row + row) // group, kv_head * group + (first_row + row) % group
    first_seen, last_seen = tl.load(visible + 2 * token, real, 0), tl.load(visible + 2 * token + 1, real, 0)
    q = _load_queries(queries, query_strides, token, head, real, SIZE)
    if ROTARY_SIZE:
        rotary_q = _load_queries(rotary_queries, rotary_strides, token, head, real, ROTARY_SIZE).to(rotary_keys.dtype)

    PADDED: tl.constexpr = triton.next_power_of_2(VALUE_SIZE)
    top = tl.full([ROWS], -1e30, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    if keys.dtype.is_int():  # FP8 latents, in pairs
        even_q, odd_q = q.to(tl.float16).reshape(ROWS, q.shape[1] // 2, 2).split()
        even_sums, odd_sums = tl.zeros([ROWS, PADDED // 2], tl.float32), tl.zeros([ROWS, PADDED // 2], tl.float32)
        for start in range(lo, hi, KEYS):
            pairs = _load_tile(keys, 0, start, 0)
            scores = tl.dot(odd_q, _widened(pairs.T, _HIGH_BYTES), tl.dot(even_q, _widened(pairs.T, _LOW_BYTES)))
            scores = tl.dot(rotary_q, _load_tile(rotary_keys, 0, start, 0).T, scores * _WIDENED_SCALE)
            scores = _masked(scores, start + key, first_seen, last_seen)
            shares, fade, top, total = _softmax_turn(scores, scale, top, total)
            even_sums = tl.dot(shares.to(tl.float16), _widened(pairs, _LOW_BYTES), even_sums * fade)
            odd_sums = tl.dot(shares.to(tl.float16), _widened(pairs, _HIGH_BYTES), odd_sums * fade)
        sums = tl.interleave(even_sums, odd_sums) * _WIDENED_SCALE
    else:
        q, sums = q.to(keys.dtype), tl.zeros([ROWS, PADDED], tl.float32)
        # All queries see the open stretch, so it needs no mask. The masked turns then step over it.
        skipped = open_hi - open_lo if SKIP_MASK else 0
        for masked in tl.static_range(0 if SKIP_MASK else 1, 2):
            for turn in range(lo if masked else open_lo, hi - skipped if masked else open_hi, KEYS):
                start = turn + tl.where(turn >= open_lo, skipped, 0) if masked else turn
                k = _load_tile(keys, kv_head, start, 0)
                scores = tl.dot(q, k.T)
                if ROTARY_SIZE:
                    scores = tl.dot(rotary_q, _load_tile(rotary_keys, 0, start, 0).T, scores)
                if masked:
                    scores = _masked(scores, start + key, first_seen, last_seen)
                shares, fade, top, total = _softmax_turn(scores, scale, top, total)
                if values is None:
                    v = k
                elif SLOTS_LAST:
                    v = _load_tile(values, kv_head, 0, start).T
                else:
                    v = _load_tile(values, kv_head, start, 0)
                sums = tl.dot(shares.to(v.dtype), v, sums * fade)

    total = tl.maximum(total, 1e-30)  # a row may see nothing of a piece
    mixed, column = (sums / total[:, None]).to(tl.bfloat16), tl.arange(0, PADDED)[None, :]
    part_row = (part.to(tl.int64) * kv_heads + kv_head) * ROWS + row
    target, target_row = tl.where(part < 0, out, partial), tl.where(part < 0, token * heads + head, part_row)
    tl.store(target + target_row[:, None] * VALUE_SIZE + column, mixed, real[:, None] & (column < VALUE_SIZE))
    tl.store(weights + part_row, top + tl.log2(total), real & (part >= 0))


@triton.jit(do_not_specialize=["group", "heads", "tile_rows"])
def _merge(
    tiles: tl.tensor,
    partial: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    group: int,
    heads: int,
    tile_rows: int,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    fields, kv_head = tiles + 4 * tl.program_id(0), tl.program_id(1)
    first_row, rows = tl.load(fields), tl.load(fields + 1)
    first_part, end_part = tl.load(fields + 2), tl.load(fields + 3)
    PADDED: tl.constexpr = triton.next_power_of_2(SIZE)
    row, column = tl.program_id(2) * ROWS + tl.arange(0, ROWS)[:, None, None], tl.arange(0, PADDED)[None, None, :]
    top = tl.full([ROWS, 1, 1], -1e30, tl.float32)
    total = tl.zeros([ROWS, 1, 1], tl.float32)
    sums = tl.zeros([ROWS, 1, PADDED], tl.float32)
    for start in range(first_part, end_part, PARTS):
        part = start + tl.arange(0, PARTS)[None, :, None]
        part_row = (part.to(tl.int64) * (heads // group) + kv_head) * tile_rows + row
        real = (row < rows) & (part < end_part)
        weight = tl.load(weights + part_row, real, float("-inf"))
        mixed = tl.load(partial + part_row * SIZE + column, real & (column < SIZE), 0.0)
        new_top = tl.maximum(top, tl.max(weight, 1, keep_dims=True))
        shares, fade = tl.exp2(weight - new_top), tl.exp2(top - new_top)
        top, total = new_top, total * fade + tl.sum(shares, 1, keep_dims=True)
        sums = sums * fade + tl.sum(shares * mixed, 1, keep_dims=True)
    out_row = ((first_row + row) // group).to(tl.int64) * heads + kv_head * group + (first_row + row) % group
    tl.store(out + out_row * SIZE + column, sums / tl.maximum(total, 1e-30), (row < rows) & (column < SIZE))


def attend(
    launches: list[Launch],
    scale: float,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    rotary_queries: Tensor | None = None,
    rotary_keys: Tensor | None = None,
) -> Tensor:
    """Queries are [tokens, heads, size], and keys and values [KV heads, slots, size]. `values` may be `keys` itself."""
    (tokens, heads, size), (kv_heads, _, value_size) = queries.shape, values.shape
    out = queries.new_empty(tokens, heads, value_size)
    slots_last = values.stride(1) == 1
    for tile, pieces, visible, merges, parts, merged_rows in launches:
        partial = out.new_empty(max(parts, 1), kv_heads, tile.rows, value_size)
        weights = out.new_empty(partial.shape[:3], dtype=torch.float32)
        _attend[(len(pieces) * kv_heads,)](
            queries,
            queries.stride()[:2],
            rotary_queries,
            None if rotary_queries is None else rotary_queries.stride()[:2],
            _tiled(keys.view(torch.int16) if values is keys and keys.itemsize == 1 else keys, tile.keys),
            None if rotary_keys is None else _tiled(rotary_keys, tile.keys),
            None if values is keys else _tiled(values, tile.keys),
            pieces,
            visible,
            out,
            partial,
            weights,
            scale * _LOG2_E,
            heads // kv_heads,
            heads,
            SIZE=size,
            ROTARY_SIZE=0 if rotary_keys is None else rotary_keys.shape[2],
            VALUE_SIZE=value_size,
            ROWS=tile.rows,
            KEYS=tile.keys,
            SLOTS_LAST=slots_last,
            SKIP_MASK=tile.rows > 64,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
        if parts:
            rows, parts_a_turn = (1, 32) if parts > 8 * len(merges) and merged_rows <= 64 else (4, 4)
            grid = len(merges), kv_heads, triton.cdiv(merged_rows, rows)
            _merge[grid](
                merges, partial, weights, out, heads // kv_heads, heads, tile.rows, value_size, rows, parts_a_turn
            )
    return out


def _tiled(cache: Tensor, keys: int) -> TensorDescriptor:
    """Describes a cache to the GPU's copy engine, which fills a tile with zeros beyond the size of a head."""
    size = triton.next_power_of_2(cache.shape[2])
    if cache.stride(1) == 1:
        return TensorDescriptor.from_tensor(cache.mT, [1, size, keys])
    return TensorDescriptor.from_tensor(cache, [1, keys, size])
