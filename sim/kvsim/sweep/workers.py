"""Simulates on this machine's cores. Workers are forked where that is safe, so they start with the trace in memory."""

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from kvsim.simulation.result import Failure, Result
from kvsim.simulation.scenario import Scenario
from kvsim.sweep.runner import Runner
from kvsim.sweep.tasks import Finishing, Task, killed, perform, submit_all

_FORKS = sys.platform == "linux"
# Without fork, a worker imports the main module again, so a user's script must ask for jobs, and guard itself.
_IN_SCRIPT = Path(getattr(sys.modules["__main__"], "__file__", "kvsim")).stem not in ("kvsim", "__main__")
PAYS_FROM_S = 0.15 if _FORKS else float("inf") if _IN_SCRIPT else 3.0
"""How long a sweep must be for workers to be worth starting."""
_inherited: list[Any] = []  # in a worker: what its parent gave it to work on
T = TypeVar("T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_forks(works: Sequence[Callable[[], T]], jobs: int | None) -> list[T]:
    """Calls each function, on all cores where workers can inherit them. Only what they return need be picklable."""
    count = min(jobs or cores(), len(works))
    if not _FORKS or count < 2:
        return [work() for work in works]
    with _pool(count, works) as pool:
        futures = [pool.submit(_call, index) for index in range(len(works))]
        return [future.result() for future in futures]


def on_cores(runner: Runner, todo: dict[int, Scenario], jobs: int) -> Finishing:
    """Simulates in `jobs` processes.

    When a worker dies, the first unfinished simulation is repeated alone. If that dies too, its row fails.
    """
    from concurrent.futures import BrokenExecutor

    left, alone = dict(todo), False
    while left:
        first = next(iter(left))
        batch = {first: left[first]} if alone else dict(left)
        try:
            with _pool(min(jobs, len(batch)), runner) as pool:
                for index, result in submit_all(batch, functools.partial(pool.submit, _perform), cancels=False):
                    del left[index]
                    yield index, result
            alone = False
        except BrokenExecutor:
            if alone:
                yield first, killed(left.pop(first))
            alone = not alone


@contextlib.contextmanager
def _pool(count: int, inherited: object) -> Iterator[Any]:
    """Kills the workers if its block fails. Cancel none of its futures: Python 3.11 would then print a traceback."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    context = multiprocessing.get_context("fork" if _FORKS else "spawn")
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, context, _start_worker, (inherited,)) as pool:
        try:
            if _FORKS:
                _fork_undisturbed(pool)
            yield pool
        except BaseException:  # above all Ctrl-C, which must not wait for the simulations under way
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise


def _fork_undisturbed(pool: Any) -> None:
    """Holds Ctrl-C back while the first task forks the workers, as it would end one that does not yet ignore it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        pool.submit(int)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(inherited: object) -> None:
    """Makes a worker leave Ctrl-C to its parent, and end when its parent does."""
    import multiprocessing

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    _inherited.append(inherited)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _perform(task: Task) -> Result | Failure:
    return perform(_inherited[0], task)


def _call(index: int) -> object:
    return _inherited[0][index]()
