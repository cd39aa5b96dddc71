"""Loads a class by name: `lru`, `flop-efficiency:alpha=2`, `my.py:Mine:weight=3` or `package.module:Mine`."""

import copy
import importlib
import inspect
import os
import re
import sys
import traceback
import types
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from kvsim_base.errors import InputError, brief, unknown
from kvsim_base.options import Parser, integer, number, switch
from kvsim_base.sources import open_source

T = TypeVar("T")
_PARSER_BY_TYPE: dict[type, Parser] = {bool: switch, int: integer(-(10**15), 10**15), float: number(-1e300, 1e300)}


@dataclass(frozen=True)
class Plugin(Generic[T]):
    """A policy or a router, under the label that it was asked for by."""

    label: str
    prototype: T
    by_name: bool
    """Whether the label is enough to load it again."""

    def __str__(self) -> str:
        return self.label

    def new(self) -> T:
        return copy.deepcopy(self.prototype)

    def own_files(self) -> set[str]:
        """Where the methods are that did not come with kvsim."""
        built_in = "kvsim_policies.", "kvsim."
        classes = [cls for cls in type(self.prototype).__mro__ if not cls.__module__.startswith(built_in)]
        return {f.__code__.co_filename for cls in classes for f in vars(cls).values() if hasattr(f, "__code__")}


def load_plugin(wanted: object, base: type[T], table: Mapping[str, str]) -> Plugin[T]:
    """From a name, a subclass of `base` or an instance of one."""
    kind = base.__name__.lower()
    if isinstance(wanted, Plugin):
        return wanted
    if isinstance(wanted, base):
        options = [f":{key}={value}" for key, value in _arguments_of(wanted).items()]
        return Plugin(type(wanted).__name__ + "".join(options), wanted, by_name=False)
    if isinstance(wanted, type) and issubclass(wanted, base):
        return Plugin(wanted.__name__, _construct(wanted, wanted.__name__, {}), by_name=False)
    if not isinstance(wanted, str):
        raise InputError(f"{brief(wanted)} is not a {kind}; pass a name, or a subclass of kvsim.{base.__name__}")
    label = wanted.strip()
    name, options_text = split_spec(label)
    target = table.get(name.lower().replace("_", "-"), name)
    if ":" not in target:
        raise unknown(kind, name, table, "your own class as FILE.py:CLASS")
    return Plugin(label, _construct(find_class(target, base), name, parse_pairs(options_text)), by_name=True)


def split_spec(label: str) -> tuple[str, str]:
    """A spec's name, and its `:key=value` options."""
    options = re.search(r"(:[\w-]+=[^:]*)+$", label)
    return (label[: options.start()], options[0]) if options else (label, "")


def parse_pairs(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.split(":") if part]
    values = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    if len(values) < len(pairs):
        raise InputError(f"{brief(text)} sets an option twice; keep one")
    return values


def find_class(target: str, base: type[T]) -> type[T]:
    place, _, name = target.rpartition(":")
    try:
        module = _run_file(place) if place.endswith(".py") else importlib.import_module(place)
    except InputError:
        raise
    except Exception as error:
        mend = "write options as NAME:key=value, and your own class as FILE.py:CLASS"
        missing = isinstance(error, ImportError | ValueError | TypeError) and not place.endswith(".py")
        raise InputError(f"{target}: {error}; {mend}" if missing else describe_failure(error, place)) from None
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if name not in classes:
        found = f"it defines: {', '.join(classes)}" if classes else "it defines none"
        raise InputError(f"{place}: no subclass of kvsim.{base.__name__} is called {brief(name)}; {found}")
    return classes[name]


def describe_failure(error: BaseException, file: str) -> str:
    """An exception from a user's code in one line: where in their file, and what."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _same_file(frame.filename, file)]
    if isinstance(error, SyntaxError):
        return f"{file}, line {error.lineno}: SyntaxError: {error.msg}"
    place = f"{file}, line {frames[-1].lineno}, in {frames[-1].name}" if frames else file
    return f"{place}: {type(error).__name__}: {error}"


def _same_file(a: str, b: str) -> bool:
    return os.path.abspath(a) == os.path.abspath(b)


def _run_file(path: str) -> types.ModuleType:
    import cloudpickle

    text = open_source(path).text()
    file = Path(path).expanduser().resolve()
    module = types.ModuleType(f"kvsim_user_{zlib.crc32(os.fsencode(file)):x}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and pickling look classes up here
    sys.path.append(str(file.parent))  # it may import its neighbours, as a script can
    try:
        exec(compile(text, file, "exec"), vars(module))
    finally:
        sys.path.pop()
    cloudpickle.register_pickle_by_value(module)  # workers have no such module
    return module


def _construct(cls: type[T], name: str, options: dict[str, str]) -> T:
    parameters = dict(inspect.signature(cls).parameters) if options else {}  # the first look takes 10 ms
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    values = {}
    for key, text in options.items():
        if key not in parameters and not takes_any:
            raise InputError(f"{name} has no option {brief(key)}; it has: {', '.join(parameters) or 'none'}")
        try:
            values[key] = _read_value(text, parameters.get(key))
        except ValueError as error:
            raise InputError(f"{name}:{key}={text}: {error}") from None
    try:
        return cls(**values)
    except Exception as error:
        raise InputError(f"{name}: {error}") from None


def _read_value(text: str, parameter: inspect.Parameter | None) -> object:
    """By the annotation, or else by the look of the text; a number stays a number."""
    annotation = parameter.annotation if parameter else None
    if annotation in _PARSER_BY_TYPE:
        return _PARSER_BY_TYPE[annotation](text)
    if parameter and isinstance(parameter.default, str):
        return text
    for parse in _PARSER_BY_TYPE.values():
        try:
            return parse(text)
        except ValueError:
            continue
    if parameter and isinstance(parameter.default, int | float):
        raise ValueError("expected a number")
    return text


def _arguments_of(instance: object) -> dict[str, Any]:
    """The constructor arguments that an instance keeps under their own names, where they differ from the defaults."""
    parameters = inspect.signature(type(instance)).parameters
    kept = {name: getattr(instance, name, parameter.default) for name, parameter in parameters.items()}
    simple = {name: value for name, value in kept.items() if isinstance(value, int | float | str)}
    return {name: value for name, value in simple.items() if value != parameters[name].default}
