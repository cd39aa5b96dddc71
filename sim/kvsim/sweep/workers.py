"""Runs scenarios in other processes. The trace goes to each worker once; a scenario goes by value, classes and all."""

import contextlib
import functools
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, TypeAlias

from kvsim.simulation.metrics import Result, failure
from kvsim.simulation.scenario import Scenario
from kvsim.sweep.runner import Runner
from kvsim_base.errors import InputError, require
from kvsim_traces.trace import Trace

Finishing: TypeAlias = Generator[tuple[int, Result], None, None]
"""Results as they come, each with its index."""

_FORKS = sys.platform == "linux"
# Without fork, a worker imports the main module again, so a user's script must ask for jobs, and guard itself.
_IN_SCRIPT = Path(getattr(sys.modules["__main__"], "__file__", "kvsim")).stem not in ("kvsim", "__main__")
PAYS_FROM_S = 0.15 if _FORKS else float("inf") if _IN_SCRIPT else 3.0
_inherited: list[Runner] = []  # in a local worker: its parent's, with the workload that a fork need not build again


def on_cores(runner: Runner, todo: dict[int, Scenario], jobs: int) -> Finishing:
    """When a worker dies the rest is run again, the first of it alone, which singles out a run that kills workers."""
    from concurrent.futures import BrokenExecutor

    left, suspect = dict(todo), False
    while left:
        batch = dict([next(iter(left.items()))]) if suspect else dict(left)
        try:
            with _processes(min(jobs, len(batch)), runner) as pool:
                for index, result in _collected(batch, lambda packed: pool.submit(_run_inherited, packed)):
                    del left[index]
                    yield index, result
            suspect = False
        except BrokenExecutor:
            if suspect:
                ((index, scenario),) = batch.items()
                del left[index]
                yield index, _killed(scenario)
            suspect = not suspect


def on_cluster(trace: Trace, todo: dict[int, Scenario], cluster: Any) -> Finishing:
    """`cluster` is a Dask scheduler's address, a Dask client, or any `concurrent.futures` executor."""
    if isinstance(cluster, str):
        require("distributed", "dask", "--dask")
        import distributed

        try:
            client = distributed.Client(cluster, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"--dask {cluster}: cannot connect ({error}); check the scheduler's address") from None
        with client:
            yield from _on_dask(trace, todo, client)
    elif hasattr(cluster, "submit"):
        yield from (_on_dask if hasattr(cluster, "scheduler_info") else _on_executor)(trace, todo, cluster)
    else:
        raise InputError(f"{cluster!r} is no executor; pass one from concurrent.futures, or a Dask client")


def _on_dask(trace: Trace, todo: dict[int, Scenario], client: Any) -> Finishing:
    import distributed

    # As a task's result the trace is copied once to each worker, and made again if all that hold it die.
    runner = client.submit(pickle.loads, pickle.dumps(Runner(trace)), pure=False)
    futures = {client.submit(_run, runner, _packed(scenario), pure=False): index for index, scenario in todo.items()}
    try:
        for future in distributed.as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
            scenario = todo[futures[future]]
            try:
                yield futures[future], Result(scenario, *future.result())
            except distributed.KilledWorker:
                yield futures[future], _killed(scenario)
    except distributed.client.CancelledError:  # type: ignore[attr-defined]
        raise InputError("the Dask cluster went away; run the same command again to resume") from None
    finally:
        client.cancel(list(futures))


def _on_executor(trace: Trace, todo: dict[int, Scenario], executor: Any) -> Finishing:
    """An executor cannot address its workers, so they read the trace from a file, if they can see it."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="kvsim-") as folder:
        path = Path(folder, "trace")
        path.write_bytes(pickle.dumps(Runner(trace)))
        visible = executor.submit(os.path.exists, path).result()
        run = functools.partial(_run_from, path) if visible else functools.partial(_run, Runner(trace))
        yield from _collected(todo, lambda packed: executor.submit(run, packed))


def _collected(todo: dict[int, Scenario], submit: Callable[[bytes], Any]) -> Finishing:
    from concurrent.futures import as_completed

    futures = {submit(_packed(scenario)): index for index, scenario in todo.items()}
    try:
        for future in as_completed(futures):
            yield futures[future], Result(todo[futures[future]], *future.result())
    finally:
        for future in futures:
            future.cancel()


def _packed(scenario: Scenario) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(scenario.settings))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"{scenario.settings.policy} cannot be sent to a worker ({error}); pass --jobs 1") from None


def _run(runner: Runner, packed: bytes) -> tuple[Any, ...]:
    result = runner.run(Scenario(pickle.loads(packed)))
    return result.metrics, result.outcome, result.notes


def _run_inherited(packed: bytes) -> tuple[Any, ...]:
    return _run(_inherited[0], packed)


def _run_from(path: Path, packed: bytes) -> tuple[Any, ...]:
    return _run(_runner_at(path), packed)


@functools.lru_cache(1)
def _runner_at(path: Path) -> Runner:
    runner: Runner = pickle.loads(path.read_bytes())
    return runner


def _killed(scenario: Scenario) -> Result:
    return failure(
        scenario, f"{scenario.settings.policy} failed: its worker died again and again, perhaps out of memory"
    )


@contextlib.contextmanager
def _processes(count: int, runner: Runner) -> Generator[Any, None, None]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    context = multiprocessing.get_context("fork" if _FORKS else "spawn")
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, context, _start_worker, (runner,)) as pool:
        try:
            yield pool
        except BaseException:  # above all Ctrl-C, which must not wait for the runs under way
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise


def _start_worker(runner: Runner) -> None:
    """A worker leaves Ctrl-C to its parent, and never outlives it."""
    import multiprocessing

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    _inherited.append(runner)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
