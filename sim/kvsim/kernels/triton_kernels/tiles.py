"""How a product is cut into tiles. The sizes are the best of a sweep over seven models' experts on an H100."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kvsim.kernels.layers.weights import GROUP, Bf16Weights, BlockFp8Weights, IntegerWeights, Weights


class Tile(NamedTuple):
    """One program's tokens and rows of weights, and the columns that it loads in each stage of its pipeline."""

    tokens: int
    rows: int
    columns: int
    warps: int
    stages: int


# Each is compiled when first used, so there are few.
_FOR_EXPERTS: dict[type[Weights], Sequence[Tile]] = {
    Bf16Weights: (Tile(16, 64, 128, 4, 4), Tile(64, 128, 64, 4, 3), Tile(128, 256, 64, 8, 4)),
    BlockFp8Weights: (Tile(16, 128, GROUP, 4, 4), Tile(32, 128, GROUP, 4, 3), Tile(64, 128, GROUP, 4, 4)),
    IntegerWeights: (Tile(16, 128, GROUP, 4, 4), Tile(32, 128, GROUP, 4, 4), Tile(64, 128, GROUP, 4, 3)),
}
_FOR_DENSE_INTEGERS = (*_FOR_EXPERTS[IntegerWeights], Tile(128, 128, GROUP, 4, 3))


def tile_for_experts(weights: Weights, choices: int) -> Tile:
    """Holds the tokens of most experts: the mean and one deviation. Narrow, if processors would otherwise idle."""
    mean = choices / weights.count
    tile = _holding(mean + math.sqrt(mean), _FOR_EXPERTS[type(weights)], weights)
    too_few = choices * weights.rows / tile.rows < _gpu(weights).multi_processor_count
    return tile._replace(rows=64) if too_few else tile


def tile_for_dense(weights: IntegerWeights, tokens: int) -> tuple[Tile, int]:
    """Also among how many programs a tile's columns are split, so that each processor has two."""
    tile = _holding(tokens, _FOR_DENSE_INTEGERS, weights)
    programs = math.ceil(tokens / tile.tokens) * math.ceil(weights.rows / tile.rows)
    most_splits = min(2 * _gpu(weights).multi_processor_count // programs, weights.groups // tile.stages)
    return tile, next((splits for splits in (8, 4, 2) if splits <= most_splits), 1)


def _holding(tokens: float, tiles: Sequence[Tile], weights: Weights) -> Tile:
    """The first that holds the tokens, or the last, with no more stages than this GPU's shared memory has room for."""
    tile = next((tile for tile in tiles if tile.tokens >= tokens), tiles[-1])
    stage_bytes = tile.columns * (2 * tile.tokens + tile.rows * weights.bits // 8)
    room_bytes = _gpu(weights).shared_memory_per_block_optin
    return tile._replace(stages=min(tile.stages, room_bytes // stage_bytes))


def _gpu(weights: Weights) -> Any:
    return torch.cuda.get_device_properties(weights.values.device)
