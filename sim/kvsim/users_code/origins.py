"""Tells users' code from kvsim's and from that of installed libraries."""

import dis
import functools
import site
import sys
import types
from collections.abc import Iterator
from pathlib import Path

KVSIM_PACKAGES = "kvsim", "kvsim_base", "kvsim_policies", "kvsim_traces"


def is_kvsim(module_name: str) -> bool:
    """Says whether a module is part of kvsim."""
    return module_name.partition(".")[0] in KVSIM_PACKAGES


def is_standard(module_name: str) -> bool:
    """Says whether a module is part of Python or of kvsim."""
    return is_kvsim(module_name) or module_name.partition(".")[0] in sys.stdlib_module_names


@functools.cache
def is_library(file: str) -> bool:
    """Says whether a file came with Python or was installed by pip."""
    folders = [str(Path(types.__file__).parent), *site.getsitepackages(), site.getusersitepackages()]
    return any(Path(file).is_relative_to(folder) for folder in folders)


def is_users(module_name: str) -> bool:
    """Says whether a module is a user's own. A script or a notebook is, and so is one that is not imported here."""
    if is_standard(module_name):
        return False
    return module_name == "__main__" or not is_library(getattr(sys.modules.get(module_name), "__file__", None) or "")


def users_classes(instance: object) -> list[type]:
    """Returns the classes of a policy or a router that did not come with kvsim or with Python."""
    classes = [cls for cls in type(instance).__mro__ if not is_kvsim(cls.__module__)]
    return [cls for cls in classes if cls is not object and cls.__module__ not in ("abc", "typing")]


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Yields a function's bytecode, and that of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from instructions(constant)
