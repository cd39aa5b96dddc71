"""A simulation as a task for another process: its settings go there by value, and its figures come back."""

import pickle
from collections.abc import Callable, Generator
from typing import Any, TypeAlias

from kvsim.simulation.result import Result, failure
from kvsim.simulation.scenario import Scenario
from kvsim.sweep.runner import Runner
from kvsim_base.errors import InputError

Finishing: TypeAlias = Generator[tuple[int, Result], None, None]
"""Results as they come, each with the index of its scenario."""


def pack(scenario: Scenario) -> bytes:
    """Makes the task for a scenario. Classes that a worker could not import are in it."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(scenario.settings))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"{scenario.settings.policy} cannot be sent to a worker ({error}); pass --jobs 1") from None


def perform(runner: Runner, task: bytes) -> tuple[Any, ...]:
    """Simulates in a worker, and returns the fields of the `Result` after its scenario."""
    result = runner.run(Scenario(pickle.loads(task)))
    return result.metrics, result.outcome, result.notes


def submit_all(todo: dict[int, Scenario], submit: Callable[[bytes], Any]) -> Finishing:
    """Hands each task to `submit`, which returns a `concurrent.futures` future, and yields the results."""
    from concurrent.futures import as_completed

    futures = {submit(pack(scenario)): index for index, scenario in todo.items()}
    try:
        for future in as_completed(futures):
            yield futures[future], Result(todo[futures[future]], *future.result())
    finally:
        for future in futures:
            future.cancel()


def killed(scenario: Scenario) -> Result:
    """Returns the failed row of a simulation that ends every worker that tries it."""
    cause = "its worker died again and again, perhaps out of memory"
    return failure(scenario, f"{scenario.settings.policy} failed: {cause}")
