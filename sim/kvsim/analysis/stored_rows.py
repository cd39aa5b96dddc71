"""Finds the settings of each row of a baseline, which stores the grid once and in a row only what varies."""

from typing import Any

from kvsim.config.settings import SETTINGS, Settings
from kvsim.results.text.captions import Document
from kvsim.simulation.grid import expand
from kvsim_base.errors import InputError

_MISMATCH = "its settings and its results do not match; save it again with --save-baseline"


def settings_of_rows(rows: list[Document], values: dict[str, Any], stored_count: int | None) -> list[Settings]:
    """Each setup under a `load` has its own speedup. That is taken from its row, and never searched for again."""
    if stored_count not in (None, len(rows)):
        raise InputError(_MISMATCH)
    if values.get("load") is None or not isinstance(values.get("speedup"), list):
        return _points_of(rows, expand(values), may_skip=stored_count is not None)
    if any(row.get("speedup") not in values["speedup"] for row in rows):
        raise InputError(_MISMATCH)
    labels = [{name: value for name, value in row.items() if name != "speedup"} for row in rows]
    points = _points_of(labels, expand(values | {"speedup": None}), may_skip=True)
    return [point.changed(speedup=row["speedup"]) for point, row in zip(points, rows, strict=True)]


def _points_of(rows: list[Document], grid: list[Settings], may_skip: bool) -> list[Settings]:
    """Defaults differ by engine and GPU, so the rows of any baseline may skip combinations if those vary."""
    plain = [settings.plain() for settings in grid]
    varied = [name for name in SETTINGS if name == "policy" or len({values[name] for values in plain}) > 1]
    by_labels = {tuple(values[name] for name in varied): point for values, point in zip(plain, grid, strict=True)}
    if any(row.keys() & SETTINGS.keys() != set(varied) for row in rows):
        raise InputError(_MISMATCH)
    wanted = [tuple(row[name] for name in varied) for row in rows]
    if may_skip or {"engine", "gpu"} & set(varied):
        is_whole = all({row[name] for row in rows} == {values[name] for values in plain} for name in varied)
    else:
        is_whole = set(wanted) >= by_labels.keys()
    if not is_whole or not set(wanted) <= by_labels.keys():
        raise InputError(_MISMATCH)
    return [by_labels[labels] for labels in wanted]
