"""Names a simulation by everything that its result depends on, code included."""

import functools
import hashlib
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kvsim.config.settings import Settings
from kvsim.users_code.plugin import Plugin
from kvsim.users_code.sources import Imported, imported_by, kvsim_files
from kvsim_traces.trace import Trace

_STARTED_S = time.time() - time.thread_time()  # of this process, as nearly as a portable clock can tell


class Fingerprints:
    """Hashes traces and files on first use, so that a sweep that keeps no journal pays nothing."""

    def __init__(self) -> None:
        self._checksums: dict[int, tuple[Trace, str]] = {}
        self._digests: dict[Path, str] = {}
        self._imported: dict[Plugin[Any], Imported] = {}

    def of(self, trace: Trace, settings: Settings) -> str | None:
        """Returns None if the code that runs in this process cannot be told from the files as they are now."""
        code: list[object] = [self._of_kvsim]
        for plugin in settings.plugins():
            if not plugin.by_name:
                return None
            if plugin.is_users:
                code.append(self._of_users_code(plugin))
        if None in code:
            return None
        if id(trace) not in self._checksums:
            self._checksums[id(trace)] = trace, trace.checksum()
        inputs = self._checksums[id(trace)][1], settings.plain(), settings.model, settings.gpu, settings.host
        return hashlib.sha256(repr((sys.version, np.__version__, code, inputs)).encode()).hexdigest()

    def _of_users_code(self, plugin: Plugin[Any]) -> object:
        """A program's sources count as they were read, whatever has happened to their files since."""
        if plugin not in self._imported:
            self._imported[plugin] = imported_by(plugin)
        imported = self._imported[plugin]
        files = {*imported.modules.values(), *imported.libraries}
        if not imported.is_complete or (digests := self._of_imported(files)) is None:
            return None
        return sorted(plugin.recipe.program.sources.items()) if plugin.recipe else [], digests

    def _of_imported(self, files: Iterable[Path]) -> list[str] | None:
        """Python keeps no copy of what it imported. A file stands for that only if it is older than the process."""
        digests = []
        try:
            for file in sorted(files):
                if file not in self._digests:
                    self._digests[file] = hashlib.sha256(file.read_bytes()).hexdigest()
                status = file.stat()
                if max(status.st_mtime, status.st_ctime) > _STARTED_S:
                    return None
                digests.append(self._digests[file])
        except OSError:
            return None
        return digests

    @functools.cached_property
    def _of_kvsim(self) -> list[str] | None:
        return self._of_imported(kvsim_files().values())
