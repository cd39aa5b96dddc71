"""Turns surviving keys back by the positions that were dropped before them."""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from kvsim_policies.token_eviction.choice import Floats


def rotate_keys(keys: ArrayLike, dropped: Collection[int], block_size: int, theta: float = 10_000.0) -> Floats:
    """The keys that survive a drop, as if they had been written at their new places. For Llama-style RoPE only.

    `keys` is [..., tokens, head size], from before the drop. OpenVINO always takes `theta` as 10,000; pass the model's.
    """
    array = np.asarray(keys, np.float64)
    gone = np.isin(np.arange(array.shape[-2]) // block_size, list(dropped))
    half = array.shape[-1] // 2
    angles = -np.cumsum(gone, dtype=np.float64)[~gone, None] * theta ** (-np.arange(half) / half)
    a, b = array[..., ~gone, :half], array[..., ~gone, half:]
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)
