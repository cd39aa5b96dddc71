"""Slot mapping: the cache row of each scheduled token, table[request, position // B] * B + position % B.

All three take a block table of [requests, blocks], each token's request and position, and a length to pad to. They
return int64, with -1 for the padding and for tokens whose request is negative. As in engines, indices are trusted.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvsim.kernels import triton_kernels

Integers = NDArray[np.integer[Any]]


def slots_torch(table: Tensor, requests: Integers, positions: Integers, block_size: int, padded: int = 0) -> Integers:
    """Flattens and indexes the CPU tensor, as vLLM did until August 2025."""
    blocks = table.flatten()[_flat_index(table, requests, positions, block_size)].numpy()
    return _slots(blocks, requests, positions, block_size, padded)


def slots_numpy(table: Tensor, requests: Integers, positions: Integers, block_size: int, padded: int = 0) -> Integers:
    """Ravels and indexes a NumPy view of the same memory."""
    blocks = table.numpy().ravel()[_flat_index(table, requests, positions, block_size)]
    return _slots(blocks, requests, positions, block_size, padded)


def slots_gpu(table: Tensor, requests: Tensor, positions: Tensor, block_size: int, padded: int = 0) -> Tensor:
    """On the tensors' device, with nothing copied from the host."""
    if requests.shape != positions.shape:
        raise ValueError("requests and positions must have an entry for each token")
    slots = torch.empty(max(padded, len(positions)), dtype=torch.int64, device=table.device)
    if triton_kernels.runs_on(table.device) and len(positions):
        from kvsim.kernels.triton_kernels.slots import fill_slots

        with torch.cuda.device(table.device):
            fill_slots(table, requests, positions, block_size, slots)
        return slots
    real = requests >= 0
    blocks = table[requests * real, positions * real // block_size].long()
    slots[: len(positions)] = torch.where(real, blocks * block_size + positions % block_size, -1)
    slots[len(positions) :] = -1
    return slots


def _flat_index(table: Tensor, requests: Integers, positions: Integers, block_size: int) -> Integers:
    return np.where(requests >= 0, requests * table.shape[1] + positions // block_size, 0)


def _slots(blocks: Integers, requests: Integers, positions: Integers, block_size: int, padded: int) -> Integers:
    slots = np.full(max(padded, len(positions)), -1, np.int64)
    np.add(
        blocks.astype(np.int64) * block_size, positions % block_size, out=slots[: len(positions)], where=requests >= 0
    )
    return slots
