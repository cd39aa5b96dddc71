"""Finds what a piece of source may import, without running it. Imports inside functions count too."""

import ast
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

from kvsim.users_code.origins import is_library, is_standard

_RUNS_OTHER_CODE = {"import_module", "__import__", "spec_from_file_location", "SourceFileLoader", "run_path", "exec"}


def imported_names(source: str | bytes) -> set[str]:
    """Returns the top-level modules that the source names in its import statements."""
    names = set()
    for node in _nodes(source):
        if isinstance(node, ast.Import):
            names |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module.partition(".")[0])
    return names


def hides_imports(source: str | bytes) -> bool:
    """Says whether the source may run code that no import statement names."""
    return any(getattr(node, "id", getattr(node, "attr", None)) in _RUNS_OTHER_CODE for node in _nodes(source))


def find_module(name: str) -> ModuleSpec | None:
    """Returns where an import would find a top-level module, unless it is part of Python or kvsim."""
    if is_standard(name) or getattr(sys.modules.get(name), "__spec__", True) is None:
        return None
    return importlib.util.find_spec(name)


def is_installed(spec: ModuleSpec) -> bool:
    """Says whether pip installed a module."""
    return any(map(is_library, spec.submodule_search_locations or [spec.origin or ""]))


def files_of(spec: ModuleSpec) -> dict[str, Path]:
    """Returns the source files of a module, or of a package and all below it, by module name."""
    if spec.submodule_search_locations is None:
        return {spec.name: Path(spec.origin)} if spec.origin else {}
    return {
        ".".join([spec.name, *file.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__"): file
        for folder in spec.submodule_search_locations
        for file in Path(folder).rglob("*.py")
    }


def _nodes(source: str | bytes) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # it cannot run either, and says why if it is ever imported
        return []
