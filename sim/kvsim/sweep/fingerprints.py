"""Names a simulation by everything that its result depends on, code included."""

import functools
import hashlib
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kvsim.config.settings import Settings
from kvsim_traces.trace import Trace

_PACKAGES = "kvsim", "kvsim_base", "kvsim_policies", "kvsim_traces"
_STARTED_S = time.time() - time.thread_time()  # of this process, as nearly as a portable clock can tell


class Fingerprints:
    """Hashes traces and files on first use, so that a sweep that keeps no journal pays nothing."""

    def __init__(self) -> None:
        self._checksums: dict[int, tuple[Trace, str]] = {}
        self._digests: dict[Path, str] = {}

    def of(self, trace: Trace, settings: Settings) -> str | None:
        """Returns None if the code that runs in this process cannot be told from the files as they are now."""
        code: list[object] = [self._of_imported(self._kvsim_files)]
        for plugin in settings.plugins():
            if not plugin.by_name:
                return None
            code.append(self._of_imported(map(Path, plugin.own_files())))
        if None in code:
            return None
        if id(trace) not in self._checksums:
            self._checksums[id(trace)] = trace, trace.checksum()
        inputs = self._checksums[id(trace)][1], settings.plain(), settings.model, settings.gpu
        return hashlib.sha256(repr((sys.version, np.__version__, code, inputs)).encode()).hexdigest()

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
    def _kvsim_files(self) -> list[Path]:
        folders = [Path(folder) for name in _PACKAGES for folder in sys.modules[name].__path__]
        return [file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".json")]
