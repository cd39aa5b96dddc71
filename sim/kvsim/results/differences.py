"""Compares rows that have already run: by how much they differ, and where that matters most."""

from dataclasses import dataclass

import numpy as np

from kvsim.config.settings import Settings
from kvsim.results.hints import knows_the_future
from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.simulation.metrics import first_counted
from kvsim.simulation.result import Result
from kvsim_policies.contract import OfflinePolicy
from kvsim_policies.lru import Lru
from kvsim_traces.trace import Column, Trace

WINDOWS = 32
MATTERS_POINTS = 0.5
_RESAMPLES = 2000


@dataclass(frozen=True)
class Difference:
    """The difference of two hit rates in percentage points, with its 95% interval."""

    points: float
    low: float
    high: float

    @property
    def matters(self) -> bool:
        return abs(self.points) >= MATTERS_POINTS and self.low * self.high > 0

    def __str__(self) -> str:
        return f"{self.points:+.2f} ({self.low:+.2f} to {self.high:+.2f})"


@dataclass(frozen=True)
class Conclusions:
    """What a report says beyond the rows of its study, or of the fleet that fits if the study has one."""

    answer: list[str]
    """Sentences on the policies, of which the first is their headline."""
    against_lru: list[Difference | None]
    """One for each point of the study."""
    curves: Study
    explanation: Document | None
    """Of the misses of the row that the answer is about."""
    explained: str
    """What tells that row from the others."""


def time_windows(trace: Trace, result: Result) -> Column:
    """Gives each counted request a window: equal spans of time, or equal counts where arrivals fill too few."""
    count = len(result.requests["hit_tokens"])
    arrival_ns = trace.arrival_ns[first_counted(count, result.settings.warmup) : count]
    by_time = ((arrival_ns - arrival_ns[0]) / (arrival_ns[-1] - arrival_ns[0] + 1) * WINDOWS).astype(np.int64)
    spread_out = np.bincount(by_time).max() <= len(by_time) / 4
    return np.minimum(by_time, WINDOWS - 1) if spread_out else np.arange(len(by_time)) * WINDOWS // len(by_time)


def difference(trace: Trace, result: Result, reference: Result) -> Difference:
    """Compares two hit rates. Requests close in time are correlated, so the interval resamples whole windows."""
    windows = time_windows(trace, result)
    count = len(result.requests["hit_tokens"])
    gains = result.requests["hit_tokens"] - reference.requests["hit_tokens"]
    gain, total = (np.bincount(windows, x[count - len(windows) : count]) for x in (gains, trace.prompt_tokens))
    gain, total = gain[total > 0], total[total > 0]
    if not len(total):
        return Difference(0, 0, 0)
    drawn = np.random.default_rng(0).integers(len(total), size=(_RESAMPLES, len(total)))
    low, high = np.percentile(100 * gain[drawn].sum(1) / total[drawn].sum(1), [2.5, 97.5])
    return Difference(float(100 * gain.sum() / total.sum()), float(low), float(high))


def is_offline(result: Result) -> bool:
    return isinstance(result.settings.policy.prototype, OfflinePolicy)


def is_online(result: Result) -> bool:
    """Whether a server could get this result."""
    return not knows_the_future(result.settings)


def by_setup(study: Study) -> list[list[Result]]:
    """Groups the rows that differ in their policy alone."""
    groups: dict[str, list[Result]] = {}
    for result in study.succeeded:
        groups.setdefault(repr(study.labels(result)), []).append(result)
    return list(groups.values())


def name_of(study: Study, result: Result) -> str:
    """Words what tells a row from the others."""
    return ", ".join(filter(None, [result.settings.policy.label, study.setup(result)]))


def runs_lru(settings: Settings) -> bool:
    return type(settings.policy.prototype) is Lru


def is_lru(result: Result) -> bool:
    return runs_lru(result.settings)


def lru_among(group: list[Result]) -> Result | None:
    return next(filter(is_lru, group), None)


def best_online(group: list[Result]) -> Result:
    return max(group, key=lambda result: (is_online(result), result.hits.hit_tokens, result is lru_among(group)))


def most_telling(groups: list[list[Result]]) -> list[Result]:
    """Picks the setup in which the best online policy is furthest ahead of LRU, or of the worst."""

    def lead(group: list[Result]) -> tuple[bool, float]:
        behind = lru_among(group) or min(group, key=lambda result: result.hits.hit_rate)
        best = best_online(group)
        return is_online(best), best.hits.hit_rate - behind.hits.hit_rate

    return max(groups, key=lead)
