"""Simulates scenarios on one trace, one after another, in whichever process holds it."""

import dataclasses
from typing import Any

from kvsim.config.settings import Settings
from kvsim.deployment.replay_input import ReplayInput
from kvsim.simulation.metrics import measure
from kvsim.simulation.result import Failure, Result, failure
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Progress, simulate
from kvsim.sweep.blame import users_fault
from kvsim.users_code.isolation import isolated, users_plugins
from kvsim_base.errors import InputError
from kvsim_base.garbage import gc_paused
from kvsim_traces.trace import Trace


class Interruption(Exception):
    """Raised by a progress callback to abandon a simulation."""


class Runner:
    """Simulates on one trace. It keeps the latest replay input, which neighbouring scenarios nearly always share."""

    def __init__(self, trace: Trace, watched_request: int | None = None) -> None:
        self.trace = trace
        self._watched_request = watched_request
        self._replay_input: ReplayInput | None = None

    def __reduce__(self) -> tuple[type, tuple[Trace]]:
        return Runner, (self.trace,)

    def replay_input(self, settings: Settings) -> ReplayInput:
        """Returns the trace as these settings replay it."""
        replay_input = self._replay_input  # another thread may replace it
        if replay_input is None or replay_input.key != ReplayInput.key_of(settings):
            with gc_paused():
                replay_input = self._replay_input = ReplayInput(self.trace, settings, self._watched_request)
        return replay_input

    def run(self, scenario: Scenario, progress: Progress = lambda _: None) -> Result:
        """Simulates a scenario in this process. What `attempt` takes for a failure becomes a row with an error."""
        return as_result(scenario, self.attempt(scenario.settings, progress, hands_back=True))

    def attempt(
        self, settings: Settings, progress: Progress = lambda _: None, hands_back: bool = False
    ) -> Result | Failure:
        """Returns the result, or why a user's class failed or the settings do not suit the trace. kvsim's bugs raise.

        With `hands_back`, a script can afterwards read what its class has put in a global or a closure.
        """
        plugins: Any = users_plugins(settings)
        try:
            if not plugins:
                return self._simulate(settings, progress)
            with isolated(plugins, hands_back) as plugins:
                return self._simulate(dataclasses.replace(settings, **plugins), progress)
        except (Interruption, KeyboardInterrupt):
            raise
        except BaseException as error:
            if (message := users_fault(error, plugins)) is not None:
                return Failure(message)
            if isinstance(error, InputError):
                return Failure(str(error), refused=True)
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                raise
            raise RuntimeError(f"a simulation was ended by {error!r}") from error  # neither may pass for success

    def _simulate(self, settings: Settings, progress: Progress) -> Result:
        replay_input, scenario = self.replay_input(settings), Scenario(settings)
        return measure(replay_input, scenario, simulate(replay_input, scenario, progress))


def as_result(scenario: Scenario, attempt: Result | Failure) -> Result:
    """Makes a scenario's row of what `Runner.attempt` returned, in this process or another."""
    if isinstance(attempt, Failure):
        return failure(scenario, attempt.message, attempt.refused)
    return dataclasses.replace(attempt, scenario=scenario)
