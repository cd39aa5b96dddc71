"""A small network that predicts how likely blocks are to be reused at each age, and learns as it goes."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

_BINS = 28
_EDGES = np.array([0, *4 * 2 ** (np.arange(_BINS) / 2)], np.float32)  # of the age bins, in releases
_WIDTHS = np.diff(_EDGES)
_SUMS = np.triu(np.ones((_BINS, _BINS), np.float32))  # a product with it is a running sum, and faster than cumsum
_HIDDEN = 32
_BUMPS = 9
# A curve is one level and some smooth bumps over age, on top of an equal chance in each bin, which ranks as LRU does.
_BASIS = np.array(
    [np.ones(_BINS), *(np.exp(-(((np.arange(_BINS) - at) / 3) ** 2)) for at in np.linspace(0, _BINS - 1, _BUMPS))],
    np.float32,
)
_PRIOR = np.float32(np.log(0.03))
_RATE = 0.02
_DECAY = 0.06
_AVERAGING = 0.07


class Hazard:
    """A small network that predicts the chance of reuse at each age."""

    def __init__(self, features: int, rng: np.random.Generator) -> None:
        self._shapes = (features + 1, _HIDDEN), (_HIDDEN, len(_BASIS))
        self._weights = np.zeros(sum(rows * columns for rows, columns in self._shapes), np.float32)
        first, _ = self._layers(self._weights)
        first[:] = rng.normal(0, features**-0.5, first.shape)
        self._initial = self._weights.copy()
        self._averaged = self._weights.copy()
        self._squares = np.zeros_like(self._weights)
        self._steps = 0

    def learn(self, features: Floats, ages: Floats, reused: Floats) -> None:
        """One RMSProp step on the Poisson loss of pieces seen up to an age, at which a share of each was reused."""
        hidden, chances = self._forward(self._weights, features)
        errors = chances * np.clip((ages[:, None] - _EDGES[:-1]) / _WIDTHS, 0, 1)
        errors[np.arange(len(ages)), _bin_of(ages - 0.5)] -= reused
        at_output = errors @ _BASIS.T
        at_hidden = at_output @ self._layers(self._weights)[1].T * (hidden > 0)
        at_hidden[:, 0] = 0
        gradients = features.T @ at_hidden, at_hidden.sum(0), hidden.T @ at_output
        gradient = np.concatenate(gradients, axis=None) / len(ages)
        self._steps += 1
        gradient += _DECAY / (self._steps + 10) * (self._weights - self._initial)  # fades as evidence grows
        self._squares += (gradient**2 - self._squares) * max(1 / self._steps, 0.02)
        self._weights -= _RATE * gradient / (np.sqrt(self._squares) + 1e-4)
        self._averaged += (self._weights - self._averaged) * _AVERAGING

    def worth(self, features: Floats, ages: Floats, oldest_seen: int) -> Floats:
        """The expected hits for each unit of time that a block is kept, if it is kept for the best stretch."""
        _, chances = self._forward(self._averaged, features)
        ahead = np.clip((_EDGES[1:] - ages[:, None]) / _WIDTHS, 0, 1)
        hazards = chances * ahead * (_EDGES[1:] <= oldest_seen)  # the curve means nothing where it has no examples
        waiting = np.exp(hazards / 2 - hazards @ _SUMS)  # the chance of being unused still, halfway through a bin
        hits, time = waiting * hazards @ _SUMS, waiting * ahead * _WIDTHS @ _SUMS
        worth: Floats = (hits / (time + 1e-9)).max(1)
        return worth

    def _forward(self, weights: Floats, features: Floats) -> tuple[Floats, Floats]:
        """The hidden units, and the expected reuses in each bin."""
        first, second = self._layers(weights)
        hidden = np.maximum(features @ first[:-1] + first[-1], 0)
        hidden[:, 0] = 1  # the output's bias
        return hidden, np.exp(np.clip(hidden @ (second @ _BASIS) + _PRIOR, -16, 3))

    def _layers(self, weights: Floats) -> tuple[Floats, Floats]:
        (rows, columns), second = self._shapes
        return weights[: rows * columns].reshape(rows, columns), weights[rows * columns :].reshape(second)


def _bin_of(ages: Floats) -> NDArray[np.intp]:
    return np.searchsorted(_EDGES[1:-1], ages)
