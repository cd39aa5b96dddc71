"""Fused causal attention for a whole batch of prefills and decodes.

The work is cut into pieces of (a tile of queries, a stretch of context) so that all of the GPU is busy whatever the
batch, and a second kernel merges each tile's pieces. Query heads that share a KV head share a tile.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

# Rows of a tile, keys of a loop turn, warps and pipeline stages.
PREFILL = (128, 64, 8, 3)
DECODE = (16, 64, 4, 3)
_WAVES = 12
_SHORTEST_PIECE = 512


@triton.jit
def _piece(
    qkv: tl.tensor,
    kv: tl.tensor,
    pieces: tl.tensor,
    partial: tl.tensor,
    weights: tl.tensor,
    GROUP: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    piece, kv_head = tl.program_id(0), tl.program_id(1)
    fields = pieces + 6 * piece
    first_token, tokens, first_position = tl.load(fields), tl.load(fields + 1), tl.load(fields + 2)
    base, lo, hi = tl.load(fields + 3), tl.load(fields + 4), tl.load(fields + 5)
    row, column, key = tl.arange(0, ROWS), tl.arange(0, SIZE)[None, :], tl.arange(0, KEYS)
    real = (row // GROUP < tokens)[:, None]
    head_row = (first_token + row // GROUP).to(tl.int64) * (GROUP + 2) * KV_HEADS + kv_head * GROUP + row % GROUP
    queries = tl.load(qkv + head_row[:, None] * SIZE + column, real, other=0.0)
    stride: tl.constexpr = 2 * KV_HEADS * SIZE
    keys_at = kv + (base + lo).to(tl.int64) * stride + kv_head * SIZE + key[:, None] * stride + column
    scale: tl.constexpr = 1.4426950408889634 / SIZE**0.5  # log2(e), for exp2

    top = tl.full([ROWS], -1e30, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    sums = tl.zeros([ROWS, SIZE], tl.float32)
    unmasked = lo + tl.maximum(tl.minimum(hi, first_position) - lo, 0) // KEYS * KEYS
    for masked in tl.static_range(2):
        for start in range(unmasked if masked else lo, hi if masked else unmasked, KEYS):
            if masked:
                keys = tl.load(keys_at, (start + key < hi)[:, None], other=0.0)
                values = tl.load(keys_at + KV_HEADS * SIZE, (start + key < hi)[:, None], other=0.0)
            else:
                keys, values = tl.load(keys_at), tl.load(keys_at + KV_HEADS * SIZE)
            scores = tl.dot(queries, tl.trans(keys))
            if masked:
                visible = (start + key)[None, :] <= (first_position + row // GROUP)[:, None]
                scores = tl.where(visible, scores, float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1) * scale)
            shares = tl.exp2(scores * scale - new_top[:, None])
            fade = tl.exp2(top - new_top)
            total = total * fade + tl.sum(shares, 1)
            sums = tl.dot(shares.to(values.dtype), values, sums * fade[:, None])
            top = new_top
            keys_at += KEYS * stride
    total = tl.maximum(total, 1e-30)  # a row may see nothing of a piece
    out_row = (piece.to(tl.int64) * KV_HEADS + kv_head) * ROWS + row
    tl.store(partial + out_row[:, None] * SIZE + column, sums / total[:, None], real)
    tl.store(weights + out_row, top + tl.log2(total))


@triton.jit
def _merge(
    tiles: tl.tensor,
    partial: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    GROUP: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    fields, kv_head = tiles + 4 * tl.program_id(0), tl.program_id(1)
    first_token, tokens, first_piece, end_piece = (
        tl.load(fields),
        tl.load(fields + 1),
        tl.load(fields + 2),
        tl.load(fields + 3),
    )
    row, column = tl.program_id(2) * 16 + tl.arange(0, 16), tl.arange(0, SIZE)[None, :]
    real = (row // GROUP < tokens)[:, None]
    top = tl.full([16], -1e30, tl.float32)
    total = tl.zeros([16], tl.float32)
    sums = tl.zeros([16, SIZE], tl.float32)
    for piece in tl.range(first_piece, end_piece, num_stages=4):
        in_row = (piece.to(tl.int64) * KV_HEADS + kv_head) * ROWS + row
        weight = tl.load(weights + in_row)
        new_top = tl.maximum(top, weight)
        share, fade = tl.exp2(weight - new_top), tl.exp2(top - new_top)
        sums = sums * fade[:, None] + share[:, None] * tl.load(
            partial + in_row[:, None] * SIZE + column, real, other=0.0
        )
        total = total * fade + share
        top = new_top
    head_row = ((first_token + row // GROUP).to(tl.int64) * KV_HEADS + kv_head) * GROUP + row % GROUP
    tl.store(out + head_row[:, None] * SIZE + column, sums / total[:, None], real)


class AttentionPlan:
    """One batch's pieces, made once for all layers. A sequence is (first token, tokens, cached tokens, first slot)."""

    def __init__(
        self, sequences: Sequence[tuple[int, int, int, int]], heads: int, kv_heads: int, device: torch.device
    ) -> None:
        self._group, self._kv_heads = heads // kv_heads, kv_heads
        processors = torch.cuda.get_device_properties(device).multi_processor_count
        self._launches: list[tuple[int, int, int, int, Tensor, Tensor]] = []
        for shape, decoding in ((PREFILL, False), (DECODE, True)):
            rows = max(shape[0], triton.next_power_of_2(self._group))
            tiles = [
                (first + offset, min(rows // self._group, tokens - offset), cached + offset, base)
                for first, tokens, cached, base in sequences
                if (tokens == 1) == decoding
                for offset in reversed(range(0, tokens, rows // self._group))  # the longest first
            ]
            if not tiles:
                continue
            context = kv_heads * sum(position + tokens for _, tokens, position, _ in tiles)
            longest = max(context // (processors * _WAVES), _SHORTEST_PIECE)
            pieces: list[tuple[int, ...]] = []
            merges = []
            for first, tokens, position, base in tiles:
                end, start = position + tokens, len(pieces)
                length = triton.cdiv(triton.cdiv(end, triton.cdiv(end, longest)), shape[1]) * shape[1]
                pieces += [(first, tokens, position, base, lo, min(lo + length, end)) for lo in range(0, end, length)]
                merges.append((first, tokens, start, len(pieces)))
            tables = [torch.tensor(table, dtype=torch.int32, device=device) for table in (pieces, merges)]
            self._launches.append((rows, *shape[1:], tables[0], tables[1]))

    def attend(self, qkv: Tensor, kv: Tensor) -> Tensor:
        size = qkv.shape[2]
        out = qkv.new_empty(qkv.shape[0], self._group * self._kv_heads, size)
        for rows, keys, warps, stages, pieces, merges in self._launches:
            partial = qkv.new_empty(len(pieces), self._kv_heads, rows, size)
            weights = qkv.new_empty(len(pieces), self._kv_heads, rows, dtype=torch.float32)
            shape = self._group, self._kv_heads, size, rows
            _piece[(len(pieces), self._kv_heads)](
                qkv, kv, pieces, partial, weights, *shape, keys, num_warps=warps, num_stages=stages
            )
            _merge[(len(merges), self._kv_heads, rows // 16)](merges, partial, weights, out, *shape)
        return out
