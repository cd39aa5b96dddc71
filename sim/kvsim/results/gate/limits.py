"""How far a figure may move from its baseline, as `--max-rise` and `--max-drop` say it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from kvsim.results.goals.figures import is_share, metric_name, more_is_better
from kvsim_base.errors import brief
from kvsim_base.notes import Note, warning
from kvsim_base.options import Option, number

ANY_POINTS = 100.0
"""No rate can fall further."""
_RATE_OF = {"hit_rate": "hit rate", "hit_tokens": "hit rate", "flops_saved": "FLOPs saved"}
"""The metrics that stand for the two rates which are always checked."""


@dataclass(frozen=True)
class Limit:
    """A move of exactly the amount passes."""

    metric: str
    on_rise: bool
    amount: float
    is_relative: bool
    """If so, the amount is a percentage of the baseline's value. If not, it is in the metric's unit, or in points."""

    def allows(self, before: float, after: float) -> bool:
        harm = after - before if self.on_rise else before - after
        if self.is_relative:
            allowed = self.amount * (abs(before) / 100)
        else:
            allowed = self.amount * 0.01 if is_share(self.metric) else self.amount
        return harm <= allowed or math.isclose(harm, allowed)

    @property
    def flag(self) -> str:
        return (MAX_RISE if self.on_rise else MAX_DROP).flag

    @property
    def wording(self) -> str:
        return f"{'+' if self.on_rise else '-'}{self.amount:,.15g}{self._unit}"

    @property
    def _unit(self) -> str:
        if self.is_relative:
            return "%"
        if is_share(self.metric):
            return " points"
        return " ms" if self.metric.endswith("_ms") else ""

    def __str__(self) -> str:
        return f"{self.metric}={self.amount:.15g}{'%' if self.is_relative else ''}"


@dataclass(frozen=True)
class Limits:
    points: float
    """The fall that is allowed in the hit rate and in the share of FLOPs saved, unless a limit names that rate."""
    named: tuple[Limit, ...]

    def points_for(self, rate: str) -> float:
        is_named = any(_RATE_OF.get(limit.metric) == rate and not limit.on_rise for limit in self.named)
        return ANY_POINTS if is_named else self.points

    def notes(self) -> list[Note]:
        """Warns of a limit that only a gain can break, unless the other direction has one too."""
        metrics, notes = [limit.metric for limit in self.named], []
        for limit in self.named:
            if limit.on_rise == more_is_better(limit.metric) and metrics.count(limit.metric) == 1:
                other = MAX_DROP if limit.on_rise else MAX_RISE
                notes.append(warning(f"{limit.flag} {limit} fails only on a gain. For a loss, use {other.flag}."))
        return notes


def read_limits(max_drop: object, max_rise: object) -> Limits:
    drops: Limits = MAX_DROP.read(max_drop)
    return Limits(drops.points, (*(MAX_RISE.read(max_rise) or ()), *drops.named))


def _read_rises(given: object) -> tuple[Limit, ...]:
    return _read_named(_words(given), on_rise=True)


def _read_drops(given: object) -> Limits:
    words = _words(given)
    bare, named = [word for word in words if "=" not in word], [word for word in words if "=" in word]
    limits = _read_named(named, on_rise=False)
    if len(bare) > 1:
        raise ValueError("two limits name no metric; keep one")
    try:
        # The two rates move together, so a default of 0 on one would overrule a limit on the other.
        default = ANY_POINTS if any(limit.metric in _RATE_OF for limit in limits) else 0.0
        return Limits(number(0, ANY_POINTS)(bare[0]) if bare else default, limits)
    except ValueError as error:
        raise ValueError(f"{error}, in points, or a metric and its limit, as in requests_per_s=5%") from None


def _words(given: object) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{metric}={limit}" for metric, limit in given.items()]
    if isinstance(given, list | tuple):
        return [word for item in given for word in _words(item)]
    return [word.strip() for word in str(given).split(",")]


def _read_named(words: list[str], on_rise: bool) -> tuple[Limit, ...]:
    limits: dict[str, Limit] = {}
    for word in words:
        name, equals, amount = (part.strip() for part in word.partition("="))
        if not equals:
            raise ValueError("expected a metric and its limit, as in ttft_p99_ms=10% or ttft_p99_ms=50")
        if (metric := metric_name(name)) in limits:
            raise ValueError(f"{metric} has two limits; keep one")
        try:
            limits[metric] = Limit(metric, on_rise, number(0)(amount.removesuffix("%")), amount.endswith("%"))
        except ValueError:
            raise ValueError(f"{brief(amount)} is no limit; write 10%, or a number from 0 up with no unit") from None
    return tuple(limits.values())


MAX_RISE = Option(
    "max_rise",
    None,
    _read_rises,
    "How far metrics may rise, as in ttft_p99_ms=10%,tpot_mean_ms=2.",
    "Check",
    repeats=True,
)
MAX_DROP = Option(
    "max_drop",
    0.0,
    _read_drops,
    "The percentage points by which hit rate and FLOPs saved may fall, or limits such as requests_per_s=5%.",
    "Check",
    repeats=True,
)
