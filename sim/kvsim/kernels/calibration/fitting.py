import itertools
from collections.abc import Sequence

import numpy as np

from kvsim.costs.profile import FitError


def fit_nonnegative(terms: Sequence[Sequence[float]], seconds: Sequence[float]) -> list[float]:
    """The cost of each term, none negative, with the least squared relative error. For a few terms only."""
    scaled = np.array(terms, float) / np.array(seconds)[:, None]
    norms = np.linalg.norm(scaled, axis=0)
    fits = []
    for used in itertools.product((0, 1), repeat=len(norms)):
        costs = np.linalg.lstsq(scaled / norms * used, np.ones(len(seconds)), rcond=None)[0] / norms * used
        if (costs >= 0).all():
            fits.append((float(np.square(scaled @ costs - 1).sum()), costs.tolist()))
    return list(min(fits)[1])


def fit_error(predicted: Sequence[float], measured: Sequence[float]) -> FitError:
    errors = np.abs(np.array(predicted) / np.array(measured) - 1)
    return FitError(len(errors), round(float(np.median(errors)), 4), round(float(errors.max()), 4))
