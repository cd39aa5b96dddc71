"""A simulation as a task for another process: its settings go there by value, and its figures come back."""

import dataclasses
import pickle
from collections.abc import Callable, Generator
from typing import Any, TypeAlias

import msgspec

from kvsim.simulation.result import Failure, Result, failure
from kvsim.simulation.scenario import Scenario
from kvsim.sweep.blame import failed
from kvsim.sweep.runner import Runner, as_result
from kvsim.users_code.failures import describe_failure
from kvsim.users_code.guard import guarded
from kvsim.users_code.isolation import as_loaded, search_path, users_plugins
from kvsim_base.errors import InputError

Finishing: TypeAlias = Generator[tuple[int, Result], None, None]
"""Results as they come, each with the index of its scenario."""


class Task(msgspec.Struct, frozen=True):
    """One simulation, ready to be sent."""

    pickled_settings: bytes
    users_labels: str = ""
    """Empty if all its plugins are built in."""
    search_path: tuple[str, ...] = ()


def pack(scenario: Scenario) -> Task:
    """Makes the task for a scenario. Classes that a worker could not import are in it."""
    import cloudpickle

    plugins: Any = users_plugins(scenario.settings)
    if not plugins:
        return Task(cloudpickle.dumps(scenario.settings))
    labels = " or ".join(map(str, plugins.values()))
    with as_loaded(plugins) as plugins:
        try:
            pickled = cloudpickle.dumps(dataclasses.replace(scenario.settings, **plugins))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise InputError(
                f"{labels} cannot be sent to a worker ({describe_failure(error)}); pass --jobs 1"
            ) from None
    return Task(pickled, labels, tuple(search_path(plugins)))


def perform(runner: Runner, task: Task) -> Result | Failure:
    """Simulates in a worker. The result comes without its scenario, which the sender has."""
    if not task.users_labels:
        attempt = runner.attempt(pickle.loads(task.pickled_settings))
    else:
        with guarded(task.search_path):  # also keeps another thread from unpickling the same class meanwhile
            try:
                settings = pickle.loads(task.pickled_settings)
            except (Exception, SystemExit) as error:
                return Failure(f"{task.users_labels} failed: a worker cannot load it: {describe_failure(error)}")
            attempt = runner.attempt(settings)
    absent: Any = None
    return attempt if isinstance(attempt, Failure) else dataclasses.replace(attempt, scenario=absent)


def submit_all(todo: dict[int, Scenario], submit: Callable[[Task], Any], cancels: bool = True) -> Finishing:
    """Hands each task to `submit`, which returns a `concurrent.futures` future, and yields the results.

    If it is left early it cancels the rest, unless `cancels` is false.
    """
    from concurrent.futures import as_completed

    tasks = {index: pack(scenario) for index, scenario in todo.items()}
    futures = {submit(task): index for index, task in tasks.items()}
    try:
        for future in as_completed(futures):
            yield futures[future], as_result(todo[futures[future]], future.result())
    finally:
        for future in futures if cancels else ():
            future.cancel()


def killed(scenario: Scenario) -> Result:
    """Returns the failed row of a simulation that ends every worker that tries it."""
    reason = "its worker died again and again, perhaps out of memory"
    return failure(scenario, failed(users_plugins(scenario.settings), reason))
