"""The inner loops of a product. Each sums one tile over the columns, and returns float32 [tokens, rows].

`x` points to the first column of each of the tile's tokens, of which some may be padding and not `real`.
"""

import triton
import triton.language as tl

from kvsim.kernels.layers import weights as formats

GROUP = tl.constexpr(formats.GROUP)
# Masked into the bf16 number 128, four bits make 128 + n with no conversion. The weight is (that - 136) x scale.
# Each register holds two neighbours: $1 their words, $2 their scales and $0 their weights. $3 is the shift.
_TWO_NIBBLES = tl.constexpr("""{
    .reg .b32 pair, one, minus_136, zero;
    mov.b32 one, 0x3f803f80;
    mov.b32 minus_136, 0xc308c308;
    mov.b32 zero, 0x80008000;
    shr.u32 pair, $1, $3;
    lop3.b32 pair, pair, 0x000f000f, 0x43004300, 0xea;
    fma.rn.bf16x2 pair, pair, one, minus_136;
    fma.rn.bf16x2 $0, pair, $2, zero;
}""")


@triton.jit
def sum_floats(
    x: tl.tensor,
    x_scales: tl.tensor | None,
    real: tl.tensor,
    weights: tl.tensor,
    scales: tl.tensor | None,
    columns: int,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """bf16, or FP8 with scales for each stage's columns. `weights` points to the first column of each row."""
    # Hopper's matrix unit wants 64 rows on its left, so fewer tokens than that go on its right.
    FLIPPED: tl.constexpr = x.shape[0] < 64
    column = tl.arange(0, COLUMNS)[None, :]
    x, weights = x[:, None] + column, weights[:, None] + column
    total = tl.zeros([x.shape[0], weights.shape[0]], tl.float32)
    total = total.T if FLIPPED else total
    for step in tl.range(tl.cdiv(columns, COLUMNS), num_stages=STAGES):
        inside = column < columns - step * COLUMNS
        left = tl.load(x + step * COLUMNS, real[:, None] & inside, 0.0)
        right = tl.load(weights + step * COLUMNS, inside, 0.0)
        if FLIPPED:
            left, right = right, left
        if x_scales is None or scales is None:
            total = tl.dot(left, right.T, total)
        else:
            scale = tl.load(x_scales + step, real, 0.0) * tl.load(scales + step)
            total += tl.dot(left, right.T) * (scale[None, :] if FLIPPED else scale[:, None])
    return total.T if FLIPPED else total


@triton.jit
def sum_integers(
    x: tl.tensor,
    real: tl.tensor,
    weights: tl.tensor,
    scales: tl.tensor,
    rows: int,
    columns: int,
    BITS: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """`weights` and `scales` point to each row's first group. Programs on the grid's second axis share the groups."""
    WORDS: tl.constexpr = GROUP * BITS // 16
    word = tl.arange(0, WORDS)[None, :]
    x, weights = x[:, None], weights[:, None] + word
    # The weights go on the left, which the matrix unit can read from the registers in which they are expanded.
    total = tl.zeros([weights.shape[0], x.shape[0]], tl.float32)
    groups = tl.cdiv(columns, GROUP)
    tl.assume(tl.program_id(1) < groups)  # if the loop might not run, the assembler waits for every product in it
    for group in tl.range(tl.program_id(1), groups, tl.num_programs(1), num_stages=STAGES):
        words = tl.load(weights + group * rows * WORDS)
        scale = tl.load(scales + group * rows).to(tl.bfloat16)[:, None]
        for field in tl.static_range(16 // BITS):
            column = group * GROUP + field * WORDS + word
            values = tl.load(x + column, real[:, None] & (column < columns), 0.0)
            total = tl.dot(_expand(words, scale, field * BITS, BITS), values.T, total)
    return total.T


@triton.jit
def _expand(words: tl.tensor, scale: tl.tensor, SHIFT: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    if BITS == 4:
        shift = tl.full(words.shape, SHIFT, tl.int32)
        out = tl.inline_asm_elementwise(_TWO_NIBBLES, "=r,r,r,r,r", [words, scale, shift], tl.bfloat16, True, 2)
    else:
        out = (((words >> SHIFT) & 255) - 128).to(tl.bfloat16) * scale
    return out
