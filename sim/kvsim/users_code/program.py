"""A user's file with its helper modules. They are read once, and run anew for each simulation.

Helpers stay out of `sys.modules` under their own names, so that two folders may each have a `helper.py`.
"""

import builtins
import contextlib
import importlib.util
import os
import sys
import types
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from kvsim.users_code.imports import files_of, find_module, imported_names, is_installed

_MAIN = "<main>"


@dataclass(frozen=True)
class Source:
    """A file as it was when it was read."""

    file: Path
    text: str | bytes


class Program:
    """The sources by module name. A worker gets them with its task, so it need not see the files."""

    def __init__(self, file: Path, text: str) -> None:
        self.file = file
        self.sources = {_MAIN: Source(file, text)}
        self.search_path = [str(file.parent)]
        """The file's folder, and those that it adds to `sys.path`."""
        self.shares_modules = False
        """Whether it imports a user's module that is no helper, and so is not run anew."""
        self._is_helper: dict[str, bool] = {}

    def run(self) -> types.ModuleType:
        """Runs the file, with helpers that nothing has used yet. Call it inside `guarded(search_path)`."""
        folders = list(sys.path)
        with self.forgetting_neighbours():
            module = _Execution(self).module(_MAIN)
        self.search_path += [path for path in sys.path if path not in folders + self.search_path]
        return module

    @contextlib.contextmanager
    def forgetting_neighbours(self) -> Iterator[None]:
        """Afterwards removes from `sys.modules` the neighbouring files that `importlib` or `pickle` has put there."""
        modules = set(sys.modules)
        try:
            yield
        finally:
            for name in set(sys.modules) - modules:
                if Path(getattr(sys.modules[name], "__file__", None) or "") == self.file.parent / f"{name}.py":
                    del sys.modules[name]

    def unique_name(self, module: str) -> str:
        """Returns the name that one of its modules has in `sys.modules`."""
        return f"kvsim_user_{zlib.crc32(os.fsencode(self.file) + module.encode()):x}"

    def read_lazy_imports(self) -> None:
        """Reads the helpers that are imported inside functions, and those that these import in turn."""
        scanned: set[str] = set()
        while unscanned := set(self.sources) - scanned:
            scanned |= unscanned
            for name in {name for module in unscanned for name in imported_names(self.sources[module].text)}:
                self.has_helper(name)

    def has_helper(self, name: str) -> bool:
        """Says whether a top-level module is one of this program's helpers, and if so reads it."""
        if name not in self._is_helper and (usual := find_module(name)):
            files = {} if is_installed(usual) else self._helper_files(usual)
            self.shares_modules |= not files and not is_installed(usual)
            self.sources |= {module: Source(file, file.read_bytes()) for module, file in files.items()}
            self._is_helper[name] = bool(files)
        return self._is_helper.get(name, False)

    def _helper_files(self, usual: ModuleSpec) -> dict[str, Path]:
        """A helper is a user's module or package beside the file, or a single module elsewhere on `sys.path`."""
        neighbour = PathFinder.find_spec(usual.name, [str(self.file.parent)])
        if neighbour and (neighbour.origin or not usual.origin):
            files = files_of(neighbour)
        else:
            files = files_of(usual) if usual.submodule_search_locations is None else {}
        if usual.name in sys.modules and files == files_of(usual):
            return {}  # the calling script imported it too, perhaps to configure it
        return {module: file for module, file in files.items() if file.suffix == ".py"}


class _Execution:
    """One run of a program. Its modules have an `__import__` of their own, which serves the helpers."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._modules: dict[str, types.ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}

    def module(self, name: str) -> types.ModuleType:
        package, _, member = name.rpartition(".")
        parent = self.module(package) if package else None
        if name in self._modules:
            return self._modules[name]
        if not self._exists(name):
            return importlib.import_module(name)  # a compiled part of a package, or the usual error
        source = self._program.sources.get(name)  # a folder without __init__.py has none
        module = self._modules[name] = types.ModuleType(self._program.unique_name(name))
        is_package = name != _MAIN and (source is None or source.file.name == "__init__.py")
        vars(module).update(__builtins__=self._builtins, __package__=name if is_package else package)
        sys.modules[module.__name__] = module  # dataclasses look classes up here
        if source:
            module.__file__ = str(source.file)
            if is_package:
                module.__path__ = [str(source.file.parent)]
            try:
                exec(compile(source.text, source.file, "exec"), vars(module))
            except BaseException:
                del self._modules[name]
                raise
        if parent:
            setattr(parent, member, module)
        return module

    def _exists(self, name: str) -> bool:
        return any(f"{module}.".startswith(f"{name}.") for module in self._program.sources)

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> types.ModuleType:
        absolute = importlib.util.resolve_name("." * level + name, (globals or {}).get("__package__"))
        top = absolute.partition(".")[0]
        if not self._program.has_helper(top):
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = self.module(absolute)
        for member in getattr(module, "__all__", ()) if fromlist == ("*",) else fromlist or ():
            if not hasattr(module, member) and self._exists(f"{absolute}.{member}"):
                setattr(module, member, self.module(f"{absolute}.{member}"))
        return module if fromlist else self.module(top)
