"""Runs all the points of a grid that can run, and keeps the reason of each that cannot."""

from collections.abc import Iterable

from kvsim.config.settings import Settings
from kvsim.results.goals.goals import NO_GOALS, Goals
from kvsim.results.study import Study
from kvsim.simulation.result import Failure, Impossible, Result
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import Sweep
from kvsim_base.errors import InputError

Point = Scenario | Impossible


def resolve(settings: Settings) -> Point:
    """Makes a scenario of the settings, or says why there is none."""
    try:
        return Scenario(settings)
    except InputError as error:
        return Impossible(settings, str(error))


def resolve_all(grid: Iterable[Settings]) -> list[Point]:
    """Resolves each point. A grid without a possible point is an error."""
    points = [resolve(settings) for settings in grid]
    _refuse_if_all_are(points)
    return points


def run_points(sweep: Sweep, points: list[Point], label: str = "Simulating") -> list[Result | Impossible]:
    """Simulates the possible points, and returns a row for every point in the same order."""
    results = iter(sweep.run([point for point in points if isinstance(point, Scenario)], label))
    return [point if isinstance(point, Impossible) else next(results) for point in points]


def run_study(sweep: Sweep, points: list[Point], goals: Goals = NO_GOALS) -> Study:
    """Simulates a user's grid. It is an error if every point is impossible or does not suit the trace."""
    rows = run_points(sweep, points)
    _refuse_if_all_are(rows)
    return Study(sweep.runner.trace, rows, sweep.notes, goals)


def _refuse_if_all_are(points: Iterable[Point | Result]) -> None:
    reasons = []
    for point in points:
        if isinstance(point, Impossible):
            reasons.append(point.error)
        elif isinstance(point, Result) and isinstance(point.metrics, Failure) and point.metrics.refused:
            reasons.append(point.metrics.message)
        else:
            return
    raise InputError(reasons[0])
