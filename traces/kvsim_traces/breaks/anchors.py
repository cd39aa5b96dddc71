"""Finds, for the tokens that a request is the first to bring, the earlier requests that hold them elsewhere.

An anchor is the n-gram with the least hash in a window. Equal stretches choose mostly equal anchors wherever they lie,
and however a text repeats itself, it has one anchor for each window.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kvsim_traces.columns import Column
from kvsim_traces.prompts import Tokens

GRAM_TOKENS = 12
_WINDOW_TOKENS = 16
_BATCH_TOKENS = 1 << 16  # few enough to stay in the processor's cache
_ODD_32 = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)
_ODD_64 = np.uint64(0x9E3779B97F4A7C15)


class Anchors:
    """The anchors that an earlier request of the same scope has too, in order of request and position."""

    def __init__(self, new_tokens: Iterator[Tokens], first_new: Column, scope: Column) -> None:
        keys, offsets, sizes = _sampled(new_tokens)
        ends = np.cumsum(sizes)
        request = np.searchsorted(ends, offsets, side="right")
        inside = offsets + GRAM_TOKENS <= ends[request]
        request = request[inside]
        position = offsets[inside] - (ends - sizes - first_new)[request]
        seen, first, latest = _repeats((keys[inside] + scope[request].astype(np.uint64)) * _ODD_64, request)
        self._position, self._first, self._latest = position[seen], first, latest
        self._bounds: list[int] = np.searchsorted(request[seen], np.arange(len(sizes) + 1)).tolist()

    def __len__(self) -> int:
        return len(self._position)

    def after(self, request: int, position: int) -> Iterator[tuple[int, int, int]]:
        """Yields anchors of a request, ever more sparsely: the position, and the first and last request to hold it."""
        start, end = self._bounds[request], self._bounds[request + 1]
        if start == end or self._position[end - 1] < position:
            return
        index, step = start + int(self._position[start:end].searchsorted(position)), 1
        while index < end - 1:
            yield self._position.item(index), self._first.item(index), self._latest.item(index)
            index, step = index + step, 2 * step
        yield self._position.item(end - 1), self._first.item(end - 1), self._latest.item(end - 1)


def _sampled(arrays: Iterator[Tokens]) -> tuple[NDArray[np.uint64], Column, Column]:
    """Returns the anchors' hashes, their offsets in the arrays laid end to end, and the arrays' sizes."""
    sizes: list[int] = []
    keys, offsets, done = [], [], 0
    for batch in _batches(arrays, sizes):
        hashes = np.concatenate([*batch, np.zeros(_WINDOW_TOKENS + GRAM_TOKENS, np.int32)]).view(np.uint32)
        size = sum(map(len, batch))
        for width, odd in zip((1, 2, 4), _ODD_32, strict=True):  # each hash comes to cover 8 tokens
            hashes = hashes[:-width] * odd + hashes[width:]
        starts = np.arange(0, size, _WINDOW_TOKENS)
        chosen = starts + hashes[: len(starts) * _WINDOW_TOKENS].reshape(-1, _WINDOW_TOKENS).argmin(axis=1)
        chosen = chosen[chosen < size]
        keys.append(hashes[chosen + GRAM_TOKENS - 8].astype(np.uint64) * _ODD_64 + hashes[chosen])
        offsets.append(chosen + done)
        done += size
    return np.concatenate(keys), np.concatenate(offsets), np.array(sizes, np.int64)


def _batches(arrays: Iterator[Tokens], sizes: list[int]) -> Iterator[list[Tokens]]:
    batch: list[Tokens] = []
    tokens = 0
    for array in arrays:
        sizes.append(len(array))
        batch.append(array)
        tokens += len(array)
        if tokens >= _BATCH_TOKENS:
            yield batch
            batch, tokens = [], 0
    yield batch


def _repeats(keys: NDArray[np.uint64], request: Column) -> tuple[Column, Column, Column]:
    """Returns the anchors that an earlier request has too, each with the first and the last such request."""
    bits = np.uint64(len(keys).bit_length())
    packed = np.sort(keys >> bits << bits | np.arange(len(keys), dtype=np.uint64))  # far quicker than an argsort
    keys = packed >> bits
    index = (packed - (keys << bits)).astype(np.int64)
    holder = request[index]
    opens = np.ones(len(keys), bool)
    opens[1:] = keys[1:] != keys[:-1]
    repeats = np.flatnonzero(~opens & (holder != np.roll(holder, 1)))
    first, latest = np.full((2, len(keys)), -1)
    first[index[repeats]] = holder[opens][np.cumsum(opens)[repeats] - 1]
    latest[index[repeats]] = holder[repeats - 1]
    seen = np.flatnonzero(first >= 0)
    return seen, first[seen], latest[seen]
