"""Turns the values that a user gave into the settings of each simulation."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from kvsim.config.settings import SETTINGS, Settings, values_of
from kvsim.engines import ENGINES
from kvsim_base.errors import InputError, unknown

_MOST_POINTS = 100_000


def expand(values: Mapping[str, object]) -> list[Settings]:
    """Every combination of the values. Any setting takes a list, or text with commas; the policy varies fastest."""
    for name in values:
        if name not in SETTINGS:
            raise unknown("setting", name, SETTINGS)
    values = {name: value for name, value in values.items() if value is not None}
    for engine in values_of(SETTINGS["engine"], values.get("engine")):
        if engine not in ENGINES:
            raise unknown("engine", engine, ENGINES)
        values = {**ENGINES[engine].defaults, **values}  # for all engines in the grid, so that their rows compare
    axes = {name: values_of(setting, values.get(name)) for name, setting in reversed(SETTINGS.items())}
    if (points := math.prod(map(len, axes.values()))) > _MOST_POINTS:
        raise InputError(f"the settings make {points:,} simulations, above the limit of {_MOST_POINTS:,}; list fewer")
    return [_completed(dict(zip(axes, point, strict=True))) for point in itertools.product(*axes.values())]


def _completed(point: dict[str, Any]) -> Settings:
    """Fills in the defaults that depend on the engine and the GPU."""
    engine = ENGINES[point["engine"]]
    limits, ranks = engine.batch_limits(point["gpu"]), point["dp"] if engine.splits_limits else 1
    point.update((name, value // ranks) for name, value in limits.items() if point[name] is None)
    return Settings(**point)
