"""Runs many scenarios on one trace."""

import traceback

from kvsim.plugins import describe_failure
from kvsim.results.metrics import Result, identity, measure
from kvsim.scenario import Scenario
from kvsim.simulate import Progress, Workload, simulate
from kvsim_policies.contract import PolicyError
from kvsim_traces.trace import Trace


class Runner:
    """Keeps the latest workload: neighbouring scenarios nearly always share it."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._workload: Workload | None = None

    def run(self, scenario: Scenario, progress: Progress = lambda _: None) -> Result:
        if self._workload is None or self._workload.key != Workload.key_of(scenario.settings):
            self._workload = Workload(self._trace, scenario.settings)
        try:
            outcome = simulate(self._workload, scenario, progress)
        except Exception as error:
            if (cause := _users_fault(error, scenario)) is None:
                raise
            message = f"{scenario.settings.policy} failed: {cause}"
            return Result(scenario, identity(scenario) | {"error": message}, notes=[f"Error: {message}"])
        return measure(self._workload, scenario, outcome)


def _users_fault(error: Exception, scenario: Scenario) -> str | None:
    """What went wrong, if it was in a user's policy. An error in kvsim itself must not pass for one."""
    if isinstance(error, PolicyError):
        return f"it broke the contract: {error}"
    classes = [
        cls
        for cls in type(scenario.settings.policy.prototype).__mro__
        if not cls.__module__.startswith("kvsim_policies")
    ]
    files = {
        method.__code__.co_filename for cls in classes for method in vars(cls).values() if hasattr(method, "__code__")
    }
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename in files:
            return describe_failure(error, frame.filename)
    return f"{type(error).__name__}: {error}" if files and isinstance(error, TypeError) else None
