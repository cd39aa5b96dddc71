"""Makes a class look the same to users whether or not mypyc has compiled it."""

import sys
from pathlib import Path


def keep_docstring(cls: type) -> None:
    """mypyc drops docstrings. This has `help` read the class's from the source file, which is installed too."""
    if not cls.__doc__:
        cls.__doc__ = _DocstringInSource()  # type: ignore[assignment]


def keep_final(cls: type) -> None:
    """Refuses a second write to a field. Compiled `Final` fields do that by themselves, and interpreted ones do not."""

    def write_once(self: object, name: str, value: object) -> None:
        if hasattr(self, name):
            raise AttributeError(f"attribute {name!r} of {cls.__name__!r} objects is not writable")
        object.__setattr__(self, name, value)

    if _file_of(cls).suffix == ".py":
        cls.__setattr__ = write_once  # type: ignore[assignment, method-assign]


class _DocstringInSource:
    def __get__(self, instance: object, cls: type) -> str | None:
        import ast

        source = _file_of(cls).with_name(cls.__module__.rpartition(".")[2] + ".py")
        classes = (node for node in ast.parse(source.read_bytes()).body if isinstance(node, ast.ClassDef))
        return next(ast.get_docstring(node) for node in classes if node.name == cls.__name__)


def _file_of(cls: type) -> Path:
    return Path(getattr(sys.modules.get(cls.__module__), "__file__", ""))
