"""Cuts a batch's attention into pieces of work that keep all of a GPU busy."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvsim.kernels.layers.step import PAGE_SLOTS, Sequence, power_of_two, shared_memory_bytes, table

Integers = NDArray[np.int64]
_SHARED_BYTES_RESERVE = 2048
_PIECE_KEYS = 192  # starting and ending a piece takes about as long as so many keys
_MERGE_KEYS = 256  # and so does a merge
_MERGED_ROWS_A_KEY = 50


class Heads(NamedTuple):
    """The shape of one attention on one GPU. A value size of 0 says that the keys are also the values."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    element_bytes: int


class Tile(NamedTuple):
    """How a kernel is built: its rows of queries, the keys of a loop turn, and how many run on a processor at once."""

    rows: int
    keys: int
    warps: int
    stages: int
    resident: int


class Launch(NamedTuple):
    """The tables of one call of the kernel. A row is a query head of a token, counted within one KV head."""

    tile: Tile
    pieces: Tensor
    """For each: its first row, its rows, its part or -1, its slots from and to, and those that all its rows see."""
    visible: Tensor
    """For each token, the first and the last slot that it sees."""
    merges: Tensor
    """For each tile that was cut: its first row, its rows, and its parts from and to."""
    parts: int
    merged_rows: int


def tiles_for(shape: Heads, shared_bytes: int) -> list[Tile]:
    """Lists the tiles for ever more queries a sequence. They are tuned on Hopper, and shrink to fit other GPUs."""
    token_bytes = (shape.key_size + shape.value_size) * shape.element_bytes
    if not shape.value_size:
        tiles = [Tile(16, 32, 4, 3, 2), Tile(64, 64, 8, 2, 1)]
    elif shape.value_size > 256:
        tiles = [Tile(16, 32, 4, 3, 1), Tile(32, 32, 8, 3, 1)]
    elif token_bytes <= 256:
        tiles = [Tile(16, 128, 4, 3, 3), Tile(64, 128, 4, 3, 2), Tile(128, 64, 4, 3, 2)]
    elif token_bytes <= 512 and shape.value_size <= 128:
        tiles = [Tile(16, 64, 4, 3, 3), Tile(64, 64, 4, 3, 2), Tile(128, 64, 4, 2, 2)]
    else:
        tiles = [Tile(16, 64, 4, 3, 1), Tile(64, 64, 4, 3, 1), Tile(128, 64, 8, 3, 1)]
    return [_fitted(tile, shape, shared_bytes - _SHARED_BYTES_RESERVE) for tile in tiles]


def _fitted(tile: Tile, shape: Heads, shared_bytes: int) -> Tile:
    query_bytes = shape.key_size * shape.element_bytes
    key_bytes = query_bytes + (power_of_two(shape.value_size) if shape.value_size else 0) * shape.element_bytes
    while tile.rows * query_bytes + tile.stages * tile.keys * key_bytes > shared_bytes:
        tile = tile._replace(stages=2) if tile.stages > 2 else tile._replace(keys=tile.keys // 2)
    return tile


def plan(sequences: list[Sequence], visible: Integers, shape: Heads, device: torch.device) -> list[Launch]:
    """Gives each sequence to the smallest tile that holds its queries, or else to several of the largest."""
    tiles, group = tiles_for(shape, shared_memory_bytes(device)), shape.heads // shape.kv_heads
    rows: dict[Tile, list[tuple[int, int]]] = {}
    for sequence in sequences:
        first, end = sequence.first * group, (sequence.first + sequence.tokens) * group
        tile = next((tile for tile in tiles if end - first <= tile.rows), tiles[-1])
        rows.setdefault(tile, []).extend((row, min(end - row, tile.rows)) for row in range(first, end, tile.rows))
    return [_launch(tile, np.array(own), visible, shape, device) for tile, own in rows.items()]


def _launch(tile: Tile, rows: Integers, visible: Integers, shape: Heads, device: torch.device) -> Launch:
    processors = torch.cuda.get_device_properties(device).multi_processor_count
    group = shape.heads // shape.kv_heads
    first_sees, last_sees = visible[rows[:, 0] // group], visible[(rows.sum(1) - 1) // group]
    starts = first_sees[:, 0] // PAGE_SLOTS * PAGE_SLOTS
    turns = (last_sees[:, 1] - starts) // tile.keys + 1
    cuts = _best_cuts(turns, rows[:, 1], tile.keys, shape.kv_heads, processors * tile.resident)

    owner = np.repeat(np.arange(len(rows)), cuts)
    nth, is_part = np.arange(len(owner)) - (cuts.cumsum() - cuts)[owner], cuts[owner] > 1
    lo, hi = (turns[owner] * n // cuts[owner] for n in (nth, nth + 1))
    open_lo = np.clip(-((starts - last_sees[:, 0]) // tile.keys)[owner], lo, hi)
    open_hi = np.clip(((first_sees[:, 1] + 1 - starts) // tile.keys)[owner], open_lo, hi)
    slots = [starts[owner] + turn * tile.keys for turn in (lo, hi, open_lo, open_hi)]
    pieces = np.column_stack([rows[owner], np.where(is_part, is_part.cumsum() - 1, -1), *slots])
    # The longest go first. Of like ones, those that read the same keys run together, and share them in the GPU's cache.
    order = np.lexsort((nth, np.round(-8 * np.log2(hi - lo))))

    cut_rows, ends = rows[cuts > 1], cuts[cuts > 1].cumsum()
    merges = np.column_stack([cut_rows, ends - cuts[cuts > 1], ends])
    tables = table(pieces[order], device), table(visible, device), table(merges, device)
    return Launch(tile, *tables, int(is_part.sum()), int(cut_rows[:, 1].max(initial=0)))


def _best_cuts(turns: Integers, rows: Integers, keys: int, kv_heads: int, at_once: int) -> Integers:
    """Chooses the number of pieces of each tile, by an estimate of when the GPU would finish."""

    def finish_keys(cuts: Integers) -> float:
        lengths = np.sort(np.repeat(turns * keys / cuts + _PIECE_KEYS, cuts * kv_heads))[::-1]
        wave_leaders = lengths[::at_once]  # some processor runs n pieces that are each as long as the nth of these
        busiest = (wave_leaders * np.arange(1, len(wave_leaders) + 1)).max()
        merged_rows = (rows * cuts)[cuts > 1].sum() * kv_heads
        merge_keys = _MERGE_KEYS + merged_rows / _MERGED_ROWS_A_KEY if merged_rows else 0
        return float(max(busiest, lengths.sum() / at_once) + merge_keys)

    even_share = turns.sum() * kv_heads / at_once
    longest = [
        turns.max(),
        *(max(even_share * slack / waves, 2) for waves in (1, 2, 3, 5, 8) for slack in (1, 1.1, 1.3)),
    ]
    return min((np.ceil(turns / most).astype(np.int64) for most in longest), key=finish_keys)
