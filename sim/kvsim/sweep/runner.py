"""Runs scenarios on one trace, one after another, in whichever process holds it."""

import traceback

from kvsim.config.plugins import describe_failure
from kvsim.config.settings import Settings
from kvsim.deployment.replay_input import ReplayInput
from kvsim.fleet.dispatch import RouterError
from kvsim.simulation.metrics import measure
from kvsim.simulation.result import Result, failure
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Progress, simulate
from kvsim_base.errors import InputError
from kvsim_base.garbage import gc_paused
from kvsim_policies.contract import PolicyError
from kvsim_traces.trace import Trace


class Interruption(Exception):
    """Raised by a progress callback to abandon a run."""


class Runner:
    """Keeps the latest workload: neighbouring scenarios nearly always share it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._workload: ReplayInput | None = None

    def __reduce__(self) -> tuple[type, tuple[Trace]]:
        return Runner, (self.trace,)

    def workload(self, settings: Settings) -> ReplayInput:
        workload = self._workload  # another thread may replace it
        if workload is None or workload.key != ReplayInput.key_of(settings):
            with gc_paused():
                workload = self._workload = ReplayInput(self.trace, settings)
        return workload

    def run(self, scenario: Scenario, progress: Progress = lambda _: None) -> Result:
        """Simulates one scenario. If it does not suit the trace, the result says so, and a sweep goes on."""
        try:
            return self._run(scenario, progress)
        except InputError as error:
            return failure(scenario, str(error), refused=True)

    def _run(self, scenario: Scenario, progress: Progress) -> Result:
        workload = self.workload(scenario.settings)
        try:
            outcome = simulate(workload, scenario, progress)
        except (Exception, SystemExit) as error:
            if isinstance(error, Interruption) or (message := _users_fault(error, scenario)) is None:
                raise
            return failure(scenario, message)
        return measure(workload, scenario, outcome)


def _users_fault(error: BaseException, scenario: Scenario) -> str | None:
    """What went wrong, if it was in a user's class. An error in kvsim itself must not pass for one."""
    settings = scenario.settings
    plugins = [plugin for plugin in settings.plugins() if plugin.own_files()]
    chain = [cause for cause in (error, error.__cause__) if cause]  # SimPy raises a copy, caused by the original
    for plugin in plugins:
        for cause in chain:
            for frame in traceback.extract_tb(cause.__traceback__):
                if frame.filename in plugin.own_files() and not isinstance(error, PolicyError):
                    return f"{plugin} failed: {describe_failure(cause, frame.filename)}"
    if isinstance(error, RouterError | NotImplementedError):
        return f"{settings.router} failed: it broke the contract: {error or 'it has no route method'}"
    if isinstance(error, PolicyError):
        return f"{(plugins or [settings.policy])[0]} failed: it broke the contract: {error}"
    if plugins and not isinstance(error, InputError):
        return f"{plugins[0]} failed: {type(error).__name__}: {error}"
    return None
