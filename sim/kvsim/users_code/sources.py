"""Finds the files that a simulation's code comes from: kvsim's own, and those that a plugin imports."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kvsim.users_code.guard import guarded
from kvsim.users_code.imports import files_of, find_module, hides_imports, imported_names, is_installed
from kvsim.users_code.origins import KVSIM_PACKAGES, is_standard, users_classes
from kvsim.users_code.plugin import Plugin


@dataclass
class Imported:
    """The files that Python may import for a plugin, besides the sources of its program."""

    modules: dict[str, Path] = field(default_factory=dict)
    """The user's own, by module name."""
    libraries: set[Path] = field(default_factory=set)
    """Of a library only the top folder counts, which is where it keeps its version."""
    is_complete: bool = True
    """False if the source does not tell them all."""


def kvsim_files() -> dict[str, Path]:
    """Returns kvsim's code and data, under names that are the same in every install. A compiled one has them too."""
    files = {
        f"{package}/{file.relative_to(folder).as_posix()}": file
        for package in KVSIM_PACKAGES
        for folder in sys.modules[package].__path__
        for file in Path(folder).rglob("*")
        if file.suffix in (".py", ".json")
    }
    return {name: file for name, file in files.items() if "/." not in name}  # editors keep hidden copies


def imported_by(plugin: Plugin[Any]) -> Imported:
    with guarded(plugin.search_path):
        return _follow_imports(plugin)


def _follow_imports(plugin: Plugin[Any]) -> Imported:
    program = plugin.recipe.program if plugin.recipe else None
    texts = [source.text for source in program.sources.values()] if program else []
    own = set() if program else {cls.__module__.partition(".")[0] for cls in users_classes(plugin.prototype)}
    names, followed, imported = set(own), set[str](), Imported()
    while texts or names - followed:
        imported.is_complete &= not any(map(hides_imports, texts))
        names = names.union(*map(imported_names, texts))
        texts = []
        for name in names - followed:
            followed.add(name)
            if is_standard(name) or (program and program.has_helper(name)):
                continue
            if (spec := find_module(name)) is None:
                imported.is_complete = False
            elif is_installed(spec) and name not in own:
                top = [file for folder in spec.submodule_search_locations or () for file in Path(folder).glob("*.py")]
                imported.libraries.update(top or files_of(spec).values())
            else:
                found = {module: file for module, file in files_of(spec).items() if file.is_file()}
                imported.modules |= found
                texts += [file.read_bytes() for file in found.values() if file.suffix == ".py"]
    return imported
