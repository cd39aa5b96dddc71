"""Tries deployments against the targets, each for no longer than it takes to know."""

import dataclasses
from collections.abc import Callable, Iterable

from kvsim.analysis.planning.screening import can_screen, must_miss, screening_lengths
from kvsim.analysis.points import Point, resolve, run_points
from kvsim.config.settings import Settings
from kvsim.results.goals.goals import Goals
from kvsim.results.goals.slo import Slo
from kvsim.results.text.captions import Document
from kvsim.simulation.result import Impossible, Result
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import Sweep


class Candidate:
    """A deployment, and what is known of it so far."""

    def __init__(self, scenario: Scenario, goals: Goals) -> None:
        self.scenario = scenario
        self.settings = scenario.settings
        self.rank = goals.rank(scenario)
        self.meets: bool | None = None
        self.result: Result | None = None
        """Of the whole trace. A deployment can be known to miss without one."""
        self.row: Document = {}
        """Its figures, if it was simulated to the end and did not fail."""


class Trials:
    """`like` is any of the deployments, which all replay one workload. `on_round` is for showing progress."""

    def __init__(self, sweep: Sweep, goals: Goals, like: Settings, on_round: Callable[[], None]) -> None:
        assert goals.slo is not None
        self.goals, self.slo = goals, goals.slo
        self.whole_trace = sweep.runner.trace
        self.trace = self.whole_trace.head(like.limit)
        self.simulated_requests = 0
        self._on_round = on_round
        self._sweep = sweep.quietly()
        # Each length has a sweep of its own, which keeps the trace cut to that length.
        lengths = screening_lengths(self.slo, self._sweep.runner.replay_input(like), like)
        self._screens = {length: sweep.quietly() for length in lengths}

    def meet(self, candidates: list[Candidate], slo: Slo | None = None) -> list[bool]:
        """Tells whether each meets the user's targets, or these. One that fails does not."""
        slo = slo or self.slo
        for length, sweep in self._screens.items():
            unknown = [one for one in candidates if one.meets is None and can_screen(one.settings)]
            points = [resolve(dataclasses.replace(one.settings, limit=length)) for one in unknown]
            for one, start in zip(unknown, self._run(sweep, points, length), strict=True):
                if isinstance(start, Result) and start.error is None and must_miss(slo, self.trace, start):
                    one.meets = False
        self.finish((one for one in candidates if one.meets is None), slo)
        return [bool(one.meets) for one in candidates]

    def variants_meet(self, variants: list[Settings], slo: Slo | None = None) -> list[bool]:
        """The same for settings that are no candidates, such as a deployment under more traffic."""
        return self.meet([Candidate(Scenario(settings), self.goals) for settings in variants], slo)

    def finish(self, candidates: Iterable[Candidate], slo: Slo | None = None) -> None:
        """Simulates these to the end, even if they are known to miss."""
        wanted = [one for one in dict.fromkeys(candidates) if one.result is None]
        results = self._run(self._sweep, [one.scenario for one in wanted], len(self.trace))
        for one, result in zip(wanted, results, strict=True):
            assert isinstance(result, Result)
            one.result, one.row = result, {} if result.error else self.goals.row(self.trace, result)
            one.meets = bool(one.row) and not (slo or self.slo).missed(one.row)

    def offered_requests_per_s(self, settings: Settings) -> float | None:
        """The rate at which the requests arrive. There is none if they come at once, or as the fleet takes them."""
        if settings.mode != "serving" or settings.sessions or not self.trace.duration_s:
            return None
        return settings.speedup * len(self.trace) / self.trace.duration_s

    def _run(self, sweep: Sweep, points: list[Point], requests: int) -> list[Result | Impossible]:
        self.simulated_requests += requests * len(points)
        self._on_round()
        return run_points(sweep, points) if points else []
