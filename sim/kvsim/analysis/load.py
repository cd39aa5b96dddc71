"""The rate that a setup sustains, and the fleet that sustains a trace. Both are judged under LRU."""

import math
from functools import partial

from kvsim.analysis.bisection import fewest_replicas, highest_speedup, side_by_side
from kvsim.analysis.points import Point, resolve, run_points
from kvsim.config.settings import Settings
from kvsim.results.study import Study
from kvsim.simulation.advice import bottleneck_note
from kvsim.simulation.overload import COMFORTABLE_LOAD
from kvsim.simulation.result import Impossible, Result
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import Sweep
from kvsim_base.errors import InputError
from kvsim_base.notes import Note

_FLEETS = range(2, 257)
_NEVER_KEEPS_UP = "--load finds no rate at which this setup keeps up, as too many requests arrive at once"
_NO_HIGHEST_RATE = {
    0: f"{_NEVER_KEEPS_UP}; raise --replicas",
    math.inf: "--load finds no rate at which so few requests overload this setup; give a --speedup instead",
}


def at_their_loads(sweep: Sweep, points: list[Point]) -> list[Point]:
    """Gives each point that has a `load` the speedup that it stands for."""
    loaded = [point for point in points if isinstance(point, Scenario) and _has_load(point.settings)]
    references = {_key(one): one for one in (_under_lru(point.settings) for point in loaded)}
    highest, errors = _highest_speedups(sweep, references)
    if len(rates := sorted(set(highest.values()) - _NO_HIGHEST_RATE.keys())) == 1:
        sweep.notes.append(Note(f"Under LRU this setup sustains arrivals up to --speedup {rates[0]:g}."))
    elif rates:
        sweep.notes.append(Note("--load is a share of each setup's own highest rate, so the rows differ in speedup."))

    def scaled(settings: Settings) -> Point:
        key = _key(_under_lru(settings))
        speedup = highest[key]
        if speedup in _NO_HIGHEST_RATE:
            return Impossible(settings, errors.get(key, _NO_HIGHEST_RATE[speedup]))
        return resolve(settings.changed(speedup=f"{speedup * (settings.load or 1):.3g}"))

    return [scaled(point.settings) if point in loaded else point for point in points]


def at_its_load(sweep: Sweep, settings: Settings) -> Settings:
    (point,) = at_their_loads(sweep, [Scenario(settings)])
    if isinstance(point, Impossible):
        raise InputError(point.error)
    return point.settings


def on_a_fleet_that_fits(sweep: Sweep, study: Study) -> Study | None:
    """Repeats a study on the fewest replicas that carry its trace with room to spare, in each of its setups."""
    references = {repr(one.plain()): one for one in (_under_lru(result.settings) for result in study.succeeded)}
    busier = [one.changed(speedup=one.speedup / COMFORTABLE_LOAD) for one in references.values()]
    searches = [fewest_replicas(settings, _FLEETS) for settings in busier]
    counts = side_by_side(partial(_fit, sweep), searches)
    if None in counts:
        return None
    points = [resolve(result.settings.changed(replicas=max(filter(None, counts)))) for result in study.succeeded]
    fitting = Study(study.whole_trace, run_points(sweep, points, "Simulating a fleet that fits"), goals=study.goals)
    return fitting if fitting.succeeded else None


def _highest_speedups(sweep: Sweep, references: dict[str, Settings]) -> tuple[dict[str, float], dict[str, str]]:
    """Returns the highest speedup of each setup, and what to say of one that has none, if a simulation told more."""
    errors: dict[str, str] = {}
    bottlenecks: dict[str, str] = {}  # of a fleet with two groups, at the last rate that overloaded it

    def keep_up(tried: list[Settings]) -> list[bool]:
        rows = run_points(sweep, list(map(resolve, tried)), "Finding the highest rate")
        for row in rows:
            if row.error:
                errors.setdefault(_key(row.settings), row.error)
            elif isinstance(row, Result) and row.is_overloaded and row.scenario.groups:
                bottlenecks[_key(row.settings)] = f"{_NEVER_KEEPS_UP}. {bottleneck_note(row.requests).text}"
        return list(map(_keeps_up, rows))

    found = side_by_side(keep_up, [highest_speedup(settings, stride=3) for settings in references.values()])
    return dict(zip(references, found, strict=True)), bottlenecks | errors


def _has_load(settings: Settings) -> bool:
    return settings.load is not None and settings.mode == "serving"


def _under_lru(settings: Settings) -> Settings:
    return settings.changed(policy="lru", cpu_policy="lru", load=None)


def _key(settings: Settings) -> str:
    """Tells setups apart, whatever their rate."""
    return repr(settings.plain() | {"speedup": None})


def _fit(sweep: Sweep, tried: list[Settings]) -> list[bool]:
    return list(map(_keeps_up, run_points(sweep, list(map(resolve, tried)), "Finding a fleet that fits")))


def _keeps_up(row: Result | Impossible) -> bool:
    return isinstance(row, Result) and row.error is None and not row.is_overloaded
