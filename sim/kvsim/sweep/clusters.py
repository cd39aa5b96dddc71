"""Simulates on workers that the user provides: a Dask cluster, or any executor. Each gets the trace once."""

import functools
import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any

from kvsim.simulation.result import Failure, Result
from kvsim.simulation.scenario import Scenario
from kvsim.sweep.runner import Runner, as_result
from kvsim.sweep.tasks import Finishing, Task, killed, pack, perform, submit_all
from kvsim_base.errors import InputError, require
from kvsim_traces.trace import Trace

_POLL_S = 1.0
_PATIENCE_S = 30.0  # for a Dask cluster to have a worker


def on_cluster(trace: Trace, todo: dict[int, Scenario], cluster: Any) -> Finishing:
    """Simulates on `cluster`: a Dask scheduler's address, a Dask client, or a `concurrent.futures` executor."""
    if isinstance(cluster, str):
        require("distributed", "dask", "--dask")
        import distributed

        try:
            client = distributed.Client(cluster, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"--dask {cluster}: cannot connect ({error}); check the scheduler's address") from None
        with client:
            yield from _on_dask(trace, todo, client)
    elif hasattr(cluster, "scheduler_info"):
        yield from _on_dask(trace, todo, cluster)
    elif hasattr(cluster, "submit"):
        yield from _on_executor(trace, todo, cluster)
    else:
        raise InputError(f"{cluster!r} is no executor; pass one from concurrent.futures, or a Dask client")


def _on_dask(trace: Trace, todo: dict[int, Scenario], client: Any) -> Finishing:
    import distributed

    # As a task's result the trace is copied once to each worker, and made again if all that hold it die.
    runner = client.submit(pickle.loads, pickle.dumps(Runner(trace)), pure=False)
    futures = {client.submit(perform, runner, pack(scenario), pure=False): index for index, scenario in todo.items()}
    completed: Any = distributed.as_completed(futures, loop=client.loop)  # type: ignore[no-untyped-call]
    try:
        for _ in futures:
            _wait_for_result(client, completed)
            future = next(completed)
            index = futures[future]
            try:
                yield index, as_result(todo[index], future.result())
            except distributed.KilledWorker:
                yield index, killed(todo[index])
    except distributed.client.CancelledError:  # type: ignore[attr-defined]
        raise InputError("the Dask cluster went away; run the same command again to resume") from None
    finally:
        client.cancel(list(futures))


def _wait_for_result(client: Any, completed: Any) -> None:
    """Waits as long as the cluster has workers. If it has none, it says so, and in the end gives up."""
    polled_s, deserted_s = time.monotonic(), 0.0
    while not completed.has_ready():
        time.sleep(0.01)
        if time.monotonic() < polled_s + _POLL_S or client.status != "running":
            continue
        polled_s = time.monotonic()
        if client.nthreads():
            deserted_s = 0.0
            continue
        if not deserted_s:
            print(f"Warning: the Dask cluster has no workers; waiting {_PATIENCE_S:g} s for one.", file=sys.stderr)
        deserted_s += _POLL_S
        # An adaptive cluster starts workers because tasks wait, however long its queue may take.
        if deserted_s > _PATIENCE_S and not getattr(client.cluster, "_adaptive", None):
            mend = f"start one with `dask worker {client.scheduler.address}`, and run the same command again"
            raise InputError(f"the Dask cluster has had no workers for {_PATIENCE_S:g} s; {mend}")


def _on_executor(trace: Trace, todo: dict[int, Scenario], executor: Any) -> Finishing:
    """An executor cannot address its workers, so they read the trace from a file, if they can see it."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="kvsim-") as folder:
        path = Path(folder, "trace")
        path.write_bytes(pickle.dumps(Runner(trace)))
        visible = executor.submit(os.path.exists, path).result()
        function = functools.partial(_perform_from, path) if visible else functools.partial(perform, Runner(trace))
        yield from submit_all(todo, functools.partial(executor.submit, function))


def _perform_from(path: Path, task: Task) -> Result | Failure:
    return perform(_runner_at(path), task)


@functools.lru_cache(1)
def _runner_at(path: Path) -> Runner:
    runner: Runner = pickle.loads(path.read_bytes())
    return runner
