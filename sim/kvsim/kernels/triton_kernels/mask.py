import triton
import triton.language as tl
from torch import Tensor

TILE = 8192
WARPS = 16


@triton.jit
def _pack(
    logits: tl.tensor,
    sampled: tl.tensor,
    mask: tl.tensor,
    counts: tl.tensor,
    row_stride: int,
    COLUMN_STRIDE: tl.constexpr,  # known to be 1, it lets a thread load 16 bytes at once
    vocabulary: int,
    row_bytes: int,
    TILE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    active = tl.load(sampled + row) > 0
    kept = tl.zeros([TILE], tl.int32)
    for start in range(0, vocabulary, TILE):
        token = start + tl.arange(0, TILE)
        place = logits + row * row_stride + token.to(tl.int64) * COLUMN_STRIDE
        values = tl.load(place, token < vocabulary, other=float("inf"))
        bits = ((tl.abs(values) < float("inf")) & active).to(tl.int32)  # NaN compares false
        kept += bits
        packed = tl.sum(tl.reshape(bits << (token & 7), [TILE // 8, 8]), axis=1)
        byte = start // 8 + tl.arange(0, TILE // 8)
        tl.store(mask + row * row_bytes + byte, packed.to(tl.uint8), byte < row_bytes)
    tl.store(counts + row, tl.sum(kept))


def pack(logits: Tensor, sampled: Tensor, mask: Tensor, counts: Tensor) -> None:
    sizes = (*logits.stride(), logits.shape[1], mask.shape[1])
    _pack[(logits.shape[0],)](logits, sampled.contiguous(), mask, counts, *sizes, TILE, num_warps=WARPS)
