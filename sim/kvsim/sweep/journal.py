"""Keeps the finished runs of a long sweep in the user's cache until it is complete, so that it can resume."""

import contextlib
import functools
import hashlib
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from kvsim.config.version import VERSION
from kvsim.simulation.metrics import Result
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Outcome
from kvsim_base.errors import InputError
from kvsim_base.files import cache_folder, replacing
from kvsim_base.notes import Note
from kvsim_traces.trace import Trace

_LONG_S = 5.0  # a shorter sweep is written only if it is interrupted


class Journal:
    """The journal only saves time, so a cache that cannot be read or written is no error."""

    def __init__(self, trace: Trace, resumes: bool) -> None:
        self._trace = trace
        self._resumes = resumes
        self._folder = cache_folder() / "sweeps"
        self._long_from_s = time.monotonic() + _LONG_S
        self._unwritten: list[Result] = []
        self._used: list[Path] = []

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self._write()
            return
        with contextlib.suppress(OSError):
            for path in self._used:
                path.unlink(missing_ok=True)
            self._folder.rmdir()

    def recall(self, scenarios: dict[int, Scenario]) -> dict[int, Result]:
        results = {}
        for index, scenario in scenarios.items() if self._resumes and self._folder.is_dir() else ():
            if (path := self._path(scenario)) and path.exists():
                self._used.append(path)
                with contextlib.suppress(Exception), np.load(path) as stored:  # a damaged entry is run again
                    metrics, totals, notes = json.loads(stored["figures"].item())
                    requests, timeline = (
                        {key.removeprefix(part): stored[key] for key in stored if key.startswith(part)}
                        for part in ("requests.", "timeline.")
                    )
                    results[index] = Result(
                        scenario, metrics, Outcome(requests, totals, timeline), [*map(Note.parse, notes)]
                    )
        return results

    def keep(self, result: Result) -> None:
        self._unwritten.append(result)
        if time.monotonic() > self._long_from_s:
            self._write()

    def _write(self) -> None:
        while self._unwritten:
            result = self._unwritten.pop()
            if result.outcome is None or (path := self._path(result.scenario)) is None:
                continue
            arrays: dict[str, Any] = {f"requests.{key}": column for key, column in result.outcome.requests.items()}
            arrays |= {f"timeline.{key}": column for key, column in result.outcome.timeline.items()}
            with contextlib.suppress(OSError, InputError):
                self._folder.mkdir(parents=True, exist_ok=True)
                with replacing(path) as file:
                    np.savez(
                        file,
                        figures=json.dumps([result.metrics, result.outcome.totals, [*map(str, result.notes)]]),
                        **arrays,
                    )
                self._used.append(path)

    def _path(self, scenario: Scenario) -> Path | None:
        """Named by all that a result depends on. None for a class or an object whose code no file vouches for."""
        settings = scenario.settings
        plugins = settings.plugins()
        files = sorted(file for plugin in plugins for file in plugin.own_files())
        if not all(plugin.by_name for plugin in plugins) or not all(map(Path.is_file, map(Path, files))):
            return None
        code = [Path(file).read_bytes() for file in files]
        inputs = VERSION, self._checksum, settings.plain(), settings.model, settings.gpu, code
        return self._folder / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()}.npz"

    @functools.cached_property
    def _checksum(self) -> str:
        return self._trace.checksum()
