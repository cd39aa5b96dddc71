"""A small damped Gauss-Newton method, for residuals that are costly to get and rough at a fine scale."""

from collections.abc import Callable, Iterable

import numpy as np

from kvsim.results.validation.pairing import Values

_MOST_ROUNDS = 8
_PROBE = 0.3  # far enough to see a slope through the roughness
_LONGEST_STEP = 1.0
_DAMPINGS = 0.0, 0.1, 1.0, 10.0
_LEAST_GAIN = 0.005


def minimise(
    residuals: Callable[[Values], Values], starts: Iterable[Values], progress: Callable[[float], None]
) -> Values:
    """Finds a point with a small sum of squared residuals, from the best of `starts`. `progress` takes a fraction."""
    point, found = min(((start, residuals(start)) for start in starts), key=lambda tried: tried[1] @ tried[1])
    for done in range(_MOST_ROUNDS):
        slopes = np.empty((len(found), len(point)))
        for axis, probe in enumerate(_PROBE * np.eye(len(point))):
            slopes[:, axis] = (residuals(point + probe) - residuals(point - probe)) / (2 * _PROBE)
            progress((done + (axis + 1) / len(point)) / _MOST_ROUNDS)
        cost = found @ found
        for step in _steps(slopes, found):
            if (tried := residuals(point + step)) @ tried < cost:
                point, found = point + step, tried
                break
        if found @ found > (1 - _LEAST_GAIN) * cost:
            break
    return point


def _steps(slopes: Values, found: Values) -> Iterable[Values]:
    """Yields the Gauss-Newton step, and then ever shorter ones that turn towards the steepest descent."""
    curvature = slopes.T @ slopes
    for damping in _DAMPINGS:
        step = np.linalg.solve(curvature + damping * np.diag(np.diag(curvature)), -slopes.T @ found)
        yield step / max(np.abs(step).max() / _LONGEST_STEP, 1)
