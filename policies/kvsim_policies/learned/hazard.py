"""A small network that predicts how likely blocks are to be reused at each age, and learns as it goes."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

_BINS = 36
_EDGES_S = np.array([0, *0.25 * 2 ** (np.arange(_BINS) / 2)], np.float32)  # of the age bins
_WIDTHS_S = np.diff(_EDGES_S)
_SUMS = np.triu(np.ones((_BINS, _BINS), np.float32))  # a product with it is a running sum, and faster than cumsum
_HIDDEN = 48
_BUMPS = 12
# A curve is one level and some smooth bumps over age, on top of an equal chance in each bin, which ranks as LRU does.
_BASIS = np.array(
    [np.ones(_BINS), *(np.exp(-(((np.arange(_BINS) - at) / 3) ** 2)) for at in np.linspace(0, _BINS - 1, _BUMPS))],
    np.float32,
)
# Two more shapes move with a row's expected pause: a bump around it, and a dip before it. The last row is for none.
_OFFSETS = np.arange(_BINS) - np.arange(_BINS)[:, None]
_AROUND = np.vstack([np.exp(-((_OFFSETS / 3) ** 2)) / 2, np.zeros(_BINS)]).astype(np.float32)
_BEFORE = np.vstack([np.clip(_OFFSETS / 8, -1.5, 0), np.zeros(_BINS)]).astype(np.float32)
_PRIOR = np.float32(np.log(0.03))
_RATE = 0.02
_DECAY = 0.03
_AVERAGING = 0.07
_SLICE_ROWS = 96  # BLAS gives larger products to several threads, which is far slower on a busy machine
_LEAST_S = 1.0  # is added to each stretch, since scores are not renewed at once


class Rows(NamedTuple):
    features: Floats
    ages_s: Floats
    expected_pauses_s: NDArray[np.float64]  # negative where there is none


class Hazard:
    """A small network that predicts the chance of reuse at each age."""

    def __init__(self, features: int, rng: np.random.Generator) -> None:
        self._shapes = (features + 1, _HIDDEN), (_HIDDEN, len(_BASIS) + 2)
        self._weights = np.zeros(sum(rows * columns for rows, columns in self._shapes), np.float32)
        first, _ = self._layers(self._weights)
        first[:] = rng.normal(0, 0.2, first.shape)
        self._initial = self._weights.copy()
        self._averaged = self._weights.copy()
        self._squares = np.zeros_like(self._weights)
        self._steps = 0

    def learn(self, rows: Rows, reused: Floats) -> None:
        """One RMSProp step on the Poisson loss of pieces seen up to an age, at which a share of each was reused."""
        around, before = _moving_shapes(rows)
        hidden, chances = self._forward(self._weights, rows.features, around, before)
        errors = chances * np.clip((rows.ages_s[:, None] - _EDGES_S[:-1]) / _WIDTHS_S, 0, 1)
        errors[np.arange(len(reused)), np.searchsorted(_EDGES_S[1:-1], rows.ages_s)] -= reused
        at_output = np.column_stack(
            [_product(errors, _BASIS.T), *(np.einsum("ij,ij->i", errors, x) for x in (around, before))]
        )
        at_hidden = _product(at_output, self._layers(self._weights)[1].T) * (hidden > 0)
        at_hidden[:, 0] = 0
        gradients = _summed_product(rows.features, at_hidden), at_hidden.sum(0), _summed_product(hidden, at_output)
        gradient = np.concatenate(gradients, axis=None) / len(reused)
        self._steps += 1
        gradient += _DECAY / (self._steps + 10) * (self._weights - self._initial)  # fades as evidence grows
        self._squares += (gradient**2 - self._squares) * max(1 / self._steps, 0.02)
        self._weights -= _RATE * gradient / (np.sqrt(self._squares) + 1e-4)
        self._averaged += (self._weights - self._averaged) * _AVERAGING

    def worth(self, rows: Rows, oldest_seen_s: float) -> Floats:
        """The expected hits for each second that a block is kept, if it is kept for the best stretch."""
        _, chances = self._forward(self._averaged, rows.features, *_moving_shapes(rows))
        ahead = np.clip((_EDGES_S[1:] - rows.ages_s[:, None]) / _WIDTHS_S, 0, 1)
        hazards = chances * ahead * (_EDGES_S[:-1] <= oldest_seen_s)  # beyond that the curve has no examples
        waiting = np.exp(hazards / 2 - _product(hazards, _SUMS))  # the chance of no use yet, halfway through a bin
        hits, time_s = _product(waiting * hazards, _SUMS), _product(waiting * ahead * _WIDTHS_S, _SUMS)
        worth: Floats = (hits / (time_s + _LEAST_S)).max(1)
        return worth

    def _forward(self, weights: Floats, features: Floats, around: Floats, before: Floats) -> tuple[Floats, Floats]:
        """The hidden units, and the expected reuses in each bin."""
        first, second = self._layers(weights)
        hidden = np.maximum(_product(features, first[:-1]) + first[-1], 0)
        hidden[:, 0] = 1  # the output's bias
        output = _product(hidden, second)
        curves = _product(output[:, :-2], _BASIS) + output[:, -2:-1] * around + output[:, -1:] * before
        return hidden, np.exp(np.clip(curves + _PRIOR, -16, 3))

    def _layers(self, weights: Floats) -> tuple[Floats, Floats]:
        (rows, columns), second = self._shapes
        return weights[: rows * columns].reshape(rows, columns), weights[rows * columns :].reshape(second)


def _moving_shapes(rows: Rows) -> tuple[Floats, Floats]:
    bins = np.searchsorted(_EDGES_S[:-1], rows.expected_pauses_s, "right") - 1
    return _AROUND[bins], _BEFORE[bins]


def _product(rows: Floats, matrix: Floats) -> Floats:
    if len(rows) <= _SLICE_ROWS:
        return rows @ matrix
    return np.concatenate([rows[at : at + _SLICE_ROWS] @ matrix for at in range(0, len(rows), _SLICE_ROWS)])


def _summed_product(left: Floats, right: Floats) -> Floats:
    """`left.T @ right`."""
    slices = [slice(at, at + _SLICE_ROWS) for at in range(0, len(left), _SLICE_ROWS)]
    total: Floats = np.sum([left[one].T @ right[one] for one in slices], axis=0)
    return total
