"""Keeps finished simulations in the user's cache until their results are delivered, so that a sweep can resume."""

import contextlib
import contextvars
import json
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kvsim.simulation.result import Metrics, Result
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Outcome
from kvsim.sweep.fingerprints import Fingerprints
from kvsim_base.errors import InputError
from kvsim_base.files import cache_folder, replacing
from kvsim_base.notes import Note
from kvsim_traces.trace import Trace

_LONG_S = 5.0  # shorter work is written only if it is interrupted


class Journal:
    """Holds a file for each finished simulation. It only saves time, so a cache that cannot be used is no error."""

    def __init__(self) -> None:
        self._folder = cache_folder() / "sweeps"
        self._fingerprints = Fingerprints()
        self._long_from_s = time.monotonic() + _LONG_S
        self._unwritten: list[tuple[Trace, Result]] = []
        self._files: list[Path] = []

    def recall(self, trace: Trace, scenarios: dict[int, Scenario]) -> dict[int, Result]:
        """Returns the results that earlier, interrupted work has left for these scenarios."""
        results = {}
        kept = {path.name.partition("-")[0] for path in self._folder.glob("*.npz")} if self._folder.is_dir() else ()
        for index, scenario in scenarios.items() if kept else ():
            if _hint(trace, scenario) not in kept:
                continue
            if (path := self._path(trace, scenario)) and path not in self._files and path.exists():
                self._files.append(path)
                with contextlib.suppress(Exception):  # a damaged entry is simulated again
                    results[index] = _read(path, scenario)
        return results

    def keep(self, trace: Trace, result: Result) -> None:
        """Takes a result, and writes it at once if the work has been long."""
        self._unwritten.append((trace, result))
        if time.monotonic() > self._long_from_s:
            self.write()

    def write(self) -> None:
        """Writes the results that are only in memory so far."""
        while self._unwritten:
            trace, result = self._unwritten.pop()
            if result.outcome and (path := self._path(trace, result.scenario)):
                with contextlib.suppress(OSError, InputError):
                    self._folder.mkdir(parents=True, exist_ok=True)
                    _write(path, result, result.outcome)
                    self._files.append(path)

    def forget(self) -> None:
        """Removes the entries that were written or read, and drops the results that were not written yet."""
        self._unwritten.clear()
        with contextlib.suppress(OSError):
            for path in self._files:
                path.unlink(missing_ok=True)
            self._folder.rmdir()

    def _path(self, trace: Trace, scenario: Scenario) -> Path | None:
        fingerprint = self._fingerprints.of(trace, scenario.settings)
        return self._folder / f"{_hint(trace, scenario)}-{fingerprint}.npz" if fingerprint else None


def _hint(trace: Trace, scenario: Scenario) -> str:
    """Starts an entry's name. It is far cheaper than a fingerprint, so other work's leftovers cost next to nothing."""
    return f"{zlib.crc32(repr((len(trace), scenario.settings.plain())).encode()):08x}"


_open_journal: contextvars.ContextVar[Journal | None] = contextvars.ContextVar("journal", default=None)


@contextlib.contextmanager
def resumable() -> Iterator[Journal]:
    """Keeps the simulations of all sweeps in a block or a function, unless it ends without an exception.

    Blocks nest, and the outermost decides. So a command keeps its simulations until its outputs are written.
    """
    if outer := _open_journal.get():
        yield outer
        return
    journal = Journal()
    token = _open_journal.set(journal)
    try:
        yield journal
    except BaseException:
        journal.write()
        raise
    finally:
        _open_journal.reset(token)
    journal.forget()


def forget_simulations() -> None:
    """For work that has finished, and ends in an error that another try would only repeat."""
    if journal := _open_journal.get():
        journal.forget()


def _write(path: Path, result: Result, outcome: Outcome) -> None:
    arrays: dict[str, Any] = {f"requests.{key}": column for key, column in outcome.requests.items()}
    arrays |= {f"timeline.{key}": column for key, column in outcome.timeline.items()}
    figures = [msgspec.to_builtins(result.measured), outcome.totals, [str(note) for note in result.notes]]
    with replacing(path) as file:
        np.savez(file, figures=json.dumps(figures), **arrays)


def _read(path: Path, scenario: Scenario) -> Result:
    with np.load(path) as stored:
        metrics, totals, notes = json.loads(stored["figures"].item())
        requests, timeline = (
            {key.removeprefix(part): stored[key] for key in stored if key.startswith(part)}
            for part in ("requests.", "timeline.")
        )
    metrics = msgspec.convert(metrics, Metrics)
    return Result(scenario, metrics, Outcome(requests, totals, timeline), [Note.parse(note) for note in notes])
