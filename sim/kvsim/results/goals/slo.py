"""Service-level objectives: limits on a result's figures, and how a result stands against them."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from kvsim.results.goals.figures import TIME, is_share, metric_name, more_is_better
from kvsim.simulation.times import Times
from kvsim_base.errors import brief

OF_THE_TARGETS = "goodput_requests_per_s", "slo_attainment"
"""The figures that depend on the limits on times."""
_TARGET = re.compile(r"([^<>=]+)(<=?|>=?|=)\s*([^%]*)(%?)")


class Target(msgspec.Struct, frozen=True):
    """A limit on one figure. A value on the limit meets it."""

    metric: str
    limit: float
    is_floor: bool

    @property
    def time(self) -> str | None:
        """The time that it caps for each request, such as "ttft", if it caps one."""
        match = TIME.fullmatch(self.metric)
        return match[1] if match and not self.is_floor else None

    def is_met_by(self, value: float | None) -> bool:
        return value is not None and (value >= self.limit if self.is_floor else value <= self.limit)

    def shortfall(self, value: float | None) -> float:
        """The factor by which a value is on the wrong side of the limit. It is at most 1 if the target is met."""
        if value is None:
            return math.inf
        over, under = (self.limit, value) if self.is_floor else (value, self.limit)
        if not under:
            return math.inf if over else 0.0
        return over / under

    def __str__(self) -> str:
        sign = ">=" if self.is_floor else "<="
        if self.is_floor == more_is_better(self.metric):
            sign = "="
        return f"{self.metric}{sign}{self.limit:.15g}"


_ALL_SERVED = Target("unservable", 0, is_floor=False)


class Slo(msgspec.Struct, frozen=True):
    """Targets that must all be met. Its text reads back with `read_slo`."""

    targets: tuple[Target, ...]

    @property
    def binding(self) -> tuple[Target, ...]:
        """The targets, with the one that a limit on latency implies: that every request is served."""
        is_implied = any(one.time for one in self.targets) and all(one.metric != "unservable" for one in self.targets)
        return (*self.targets, _ALL_SERVED) if is_implied else self.targets

    def missed(self, row: Mapping[str, Any]) -> list[Target]:
        return [target for target in self.binding if not target.is_met_by(row.get(target.metric))]

    def shortfall(self, row: Mapping[str, Any]) -> float:
        """Returns the shortfall of the target that is furthest from being met."""
        return max(target.shortfall(row.get(target.metric)) for target in self.binding)

    def judge(self, row: Mapping[str, Any], times: Times | None) -> dict[str, Any]:
        """Returns the keys that a row gains. `times` are of its counted requests, and None in sequential mode."""
        added: dict[str, Any] = {}
        if times is not None:
            lacking = [one.metric for one in self.targets if TIME.fullmatch(one.metric) and one.metric not in row]
            added = {metric: statistic(metric, times) for metric in lacking} | self._goodput(row, times)
        missed = [target.metric for target in self.missed({**row, **added})]
        return added | {"slo_met": not missed, "slo_missed": missed}

    def _goodput(self, row: Mapping[str, Any], times: Times) -> dict[str, float]:
        is_good = is_served = ~np.isnan(times["ttft"])
        for target in self.targets:
            if target.time:
                is_good = is_good & ~(times[target.time] > target.limit)
        goodput = (row["requests_per_s"] or 0) * int(is_good.sum()) / max(int(is_served.sum()), 1)
        return {"goodput_requests_per_s": goodput, "slo_attainment": float(is_good.mean())}

    def __str__(self) -> str:
        return ",".join(map(str, self.targets))


def statistic(metric: str, times: Times) -> float | None:
    """Computes a figure such as e2e_p95_ms. It is None if no request has that time."""
    match = TIME.fullmatch(metric)
    assert match, metric
    values = times[match[1]][~np.isnan(times[match[1]])]
    if not len(values):
        return None
    return float(np.percentile(values, float(match[2])) if match[2] else values.mean())


def read_slo(given: object) -> Slo:
    """Reads "ttft_p99_ms=2000,hit_rate=30%", or a mapping from metrics to limits."""
    if isinstance(given, Mapping):
        given = [f"{metric}={limit}" for metric, limit in given.items()]
    words = map(str, given) if isinstance(given, list | tuple) else str(given).split(",")
    targets = tuple(_read_target(word.strip()) for word in words if word.strip())
    if not targets:
        raise ValueError("expected targets such as ttft_p99_ms=2000,tpot_mean_ms=50")
    if len({(target.metric, target.is_floor) for target in targets}) < len(targets):
        raise ValueError("a metric has two limits; keep one")
    return Slo(targets)


def _read_target(word: str) -> Target:
    if not (match := _TARGET.fullmatch(word)):
        raise ValueError(f"{brief(word)} is no target; write a metric and its limit, as in ttft_p99_ms=2000")
    metric, sign, is_percent = metric_name(match[1]), match[2], bool(match[4])
    try:
        limit = float(match[3]) / (100 if is_percent else 1)
    except ValueError:
        limit = math.nan
    if is_share(metric) and not 0 <= limit <= 1:
        raise ValueError(f"{metric} is a share; give a limit such as 0.4 or 40%")
    if not is_share(metric) and (is_percent or not 0 <= limit < math.inf):
        raise ValueError(f"the limit of {metric} must be a plain number from 0 up, in the unit of its name")
    return Target(metric, limit, more_is_better(metric) if sign == "=" else sign.startswith(">"))
