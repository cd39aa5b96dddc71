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
from kvsim.users_code.guard import guarded
from kvsim.users_code.imports import files_of, find_module, hides_imports, imported_names, is_installed
from kvsim.users_code.origins import KVSIM_PACKAGES, is_standard, users_classes
from kvsim.users_code.plugin import Plugin
from kvsim_traces.trace import Trace

_STARTED_S = time.time() - time.thread_time()  # of this process, as nearly as a portable clock can tell


class Fingerprints:
    """Hashes traces and files on first use, so that a sweep that keeps no journal pays nothing."""

    def __init__(self) -> None:
        self._checksums: dict[int, tuple[Trace, str]] = {}
        self._digests: dict[Path, str] = {}
        self._imported_files: dict[Plugin[Any], set[Path] | None] = {}

    def of(self, trace: Trace, settings: Settings) -> str | None:
        """Returns None if the code that runs in this process cannot be told from the files as they are now."""
        code: list[object] = [self._of_imported(self._kvsim_files)]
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
        if plugin not in self._imported_files:
            with guarded(plugin.search_path):
                self._imported_files[plugin] = _imported_files(plugin)
        files = self._imported_files[plugin]
        if files is None or (digests := self._of_imported(files)) is None:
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
    def _kvsim_files(self) -> list[Path]:
        folders = [Path(folder) for name in KVSIM_PACKAGES for folder in sys.modules[name].__path__]
        return [file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".json")]


def _imported_files(plugin: Plugin[Any]) -> set[Path] | None:
    """Returns the files that Python may import for a plugin, or None if its source does not tell them all."""
    program = plugin.recipe.program if plugin.recipe else None
    texts = [source.text for source in program.sources.values()] if program else []
    own = set() if program else {cls.__module__.partition(".")[0] for cls in users_classes(plugin.prototype)}
    names, followed, files = set(own), set[str](), set[Path]()
    while texts or names - followed:
        if any(map(hides_imports, texts)):
            return None
        names = names.union(*map(imported_names, texts))
        texts = []
        for name in names - followed:
            followed.add(name)
            if is_standard(name) or (program and program.has_helper(name)):
                continue
            if (spec := find_module(name)) is None:
                return None
            if is_installed(spec) and name not in own:
                # Of a library only the top folder counts, which is where it keeps its version.
                top = [file for folder in spec.submodule_search_locations or () for file in Path(folder).glob("*.py")]
                files.update(top or files_of(spec).values())
                continue
            found = [file for file in files_of(spec).values() if file.is_file()]
            files.update(found)
            texts += [file.read_bytes() for file in found if file.suffix == ".py"]
    return files
