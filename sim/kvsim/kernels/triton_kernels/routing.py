"""Chooses each token's experts, sorts the choices by expert, and sums what the experts give back.

A *choice* is one token's use of one expert. Its number is token x active experts + its rank for that token.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Routing(NamedTuple):
    """The choices in tiles, each of which belongs to one expert. There is room for the worst case."""

    choices: Tensor  # [tiles, tokens a tile], padded with -1
    experts: Tensor  # [tiles], or -1 where a tile is not needed
    shares: Tensor  # [tokens, active experts]: the weight of each choice in its token's output


@triton.jit(do_not_specialize=["tokens"])
def _choose(
    logits: tl.tensor,
    shares: tl.tensor,
    counts: tl.tensor,
    queues: tl.tensor,
    tokens: int,
    experts: int,
    active: int,
    EXPERTS: tl.constexpr,
    ACTIVE: tl.constexpr,
) -> None:
    token, expert, rank = tl.program_id(0), tl.arange(0, EXPERTS), tl.arange(0, ACTIVE)
    left = tl.load(logits + token * experts + expert, expert < experts, -float("inf")).to(tl.float32)
    best, chosen = tl.full([ACTIVE], -float("inf"), tl.float32), tl.zeros([ACTIVE], tl.int32)
    for turn in range(active):
        logit = tl.max(left)
        winner = tl.min(tl.where(left == logit, expert, experts - 1))  # a real expert even if a logit is NaN
        best, chosen = tl.where(rank == turn, logit, best), tl.where(rank == turn, winner, chosen)
        left = tl.where(expert == winner, -float("inf"), left)
    choice, real = token * active + rank, rank < active
    odds = tl.exp(best - tl.max(best))
    tl.store(shares + choice, odds / tl.sum(odds), real)
    place = tl.atomic_add(counts + chosen, 1, real, sem="relaxed")
    tl.store(queues + chosen * tokens + place, choice, real & (place < tokens))


@triton.jit(do_not_specialize=["tokens", "size"])
def _fill_tiles(
    counts: tl.tensor,
    queues: tl.tensor,
    choices: tl.tensor,
    owners: tl.tensor,
    tokens: int,
    experts: int,
    size: int,
    EXPERTS: tl.constexpr,
    MOST_SIZE: tl.constexpr,
) -> None:
    tile, expert, lane = tl.program_id(0), tl.arange(0, EXPERTS), tl.arange(0, MOST_SIZE)
    count = tl.minimum(tl.load(counts + expert, expert < experts, 0), tokens)
    tiles = tl.cdiv(count, size)
    earlier = tl.cumsum(tiles) <= tile
    owner = tl.sum(earlier.to(tl.int32))
    place = (tile - tl.sum(tl.where(earlier, tiles, 0))) * size + lane
    queued = place < tl.sum(tl.where(expert == owner, count, 0))
    tl.store(choices + tile * size + lane, tl.load(queues + owner * tokens + place, queued, -1), lane < size)
    tl.store(owners + tile, tl.where(owner < experts, owner, -1))


def route(logits: Tensor, active: int, tile_tokens: int) -> Routing:
    tokens, experts = logits.shape
    tiles = min(tokens * active, (tokens * active + experts * (tile_tokens - 1)) // tile_tokens)
    counts = logits.new_zeros(experts, dtype=torch.int32)
    queues = counts.new_empty(experts, tokens)
    shares = logits.new_empty(tokens, active, dtype=torch.float32)
    choices, owners = counts.new_empty(tiles, tile_tokens), counts.new_empty(tiles)
    lanes, ranks = triton.next_power_of_2(experts), triton.next_power_of_2(active)
    _choose[(tokens,)](logits, shares, counts, queues, tokens, experts, active, lanes, ranks, num_warps=1)
    _fill_tiles[(tiles,)](counts, queues, choices, owners, tokens, experts, tile_tokens, lanes, 256, num_warps=1)
    return Routing(choices, owners, shares)


@triton.jit
def _sum_parts(parts: tl.tensor, out: tl.tensor, width: int, PARTS: tl.constexpr, TILE: tl.constexpr) -> None:
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros([TILE], tl.float32)
    for part in tl.static_range(PARTS):
        total += tl.load(parts + (token * PARTS + part) * width + column, column < width)
    tl.store(out + token * width + column, total, column < width)


def sum_parts(parts: Tensor) -> Tensor:
    """Takes [tokens, parts, width] to [tokens, width]."""
    tokens, count, width = parts.shape
    out = parts.new_empty(tokens, width)
    _sum_parts[(tokens, triton.cdiv(width, 1024))](parts, out, width, count, 1024)
    return out
