import triton
import triton.language as tl
from torch import Tensor

_TILE = 1024


@triton.jit(do_not_specialize=["tokens", "padded"])
def _slots(
    table: tl.tensor,
    requests: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    row_stride: int,
    column_stride: int,
    block_size: int,
    tokens: int,
    padded: int,
    TILE: tl.constexpr,
) -> None:
    token = tl.program_id(0) * TILE + tl.arange(0, TILE)
    request = tl.load(requests + token, token < tokens, other=-1).to(tl.int64)
    real = request >= 0
    position = tl.load(positions + token, real, other=0).to(tl.int64)
    block = tl.load(table + request * row_stride + position // block_size * column_stride, real, other=0)
    tl.store(slots + token, tl.where(real, block.to(tl.int64) * block_size + position % block_size, -1), token < padded)


def fill_slots(table: Tensor, requests: Tensor, positions: Tensor, block_size: int, slots: Tensor) -> None:
    sizes = (*table.stride(), block_size, positions.shape[0], slots.shape[0])
    _slots[(-(-slots.shape[0] // _TILE),)](table, requests.contiguous(), positions.contiguous(), slots, *sizes, _TILE)
