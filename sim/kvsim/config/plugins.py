"""Loads a class by name: `lru`, `flop-efficiency:alpha=2`, `my.py:Mine:weight=3` or `package.module:Mine`."""

import contextlib
import importlib
import inspect
import re
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from kvsim.users_code.failures import describe_failure
from kvsim.users_code.guard import guarded
from kvsim.users_code.imports import find_module, is_installed
from kvsim.users_code.plugin import Plugin, Recipe, plugin_of
from kvsim.users_code.program import Program
from kvsim_base.errors import InputError, brief, unknown
from kvsim_base.options import Parser, integer, number, switch
from kvsim_base.sources import open_source

__all__ = ["Plugin", "find_class", "load_plugin", "parse_pairs", "split_label"]

T = TypeVar("T")
_PARSER_BY_TYPE: dict[type, Parser] = {bool: switch, int: integer(-(10**15), 10**15), float: number(-1e300, 1e300)}


def load_plugin(wanted: object, base: type[T], table: Mapping[str, str]) -> Plugin[T]:
    """Makes a plugin of a name, a subclass of `base` or an instance of one. `table` has the built-in names."""
    kind = base.__name__.lower()
    if isinstance(wanted, Plugin):
        return wanted
    if isinstance(wanted, base):
        with guarded(), _refusing_failures(type(wanted).__name__):
            options = [f":{key}={value}" for key, value in _arguments_of(wanted).items()]
            return plugin_of(type(wanted).__name__ + "".join(options), wanted, base, by_name=False)
    if isinstance(wanted, type) and issubclass(wanted, base):
        with guarded():
            return plugin_of(wanted.__name__, _construct(wanted, wanted.__name__, {}), base, by_name=False)
    if not isinstance(wanted, str):
        raise InputError(f"{brief(wanted)} is not a {kind}; pass a name, or a subclass of kvsim.{base.__name__}")
    label = wanted.strip()
    name, options_text = split_label(label)
    target = table.get(name.lower().replace("_", "-"), name)
    if ":" not in target:
        raise unknown(kind, name, table, "your own class as FILE.py:CLASS")
    place, _, class_name = target.rpartition(":")
    program = _program_at(place)
    with guarded(program.search_path if program else ()):
        cls = _class_in(_run(program, place), place, class_name, base) if program else find_class(target, base)
        arguments = _read_options(cls, name, parse_pairs(options_text))
        recipe = Recipe(program, class_name, arguments) if program else None
        return plugin_of(label, _construct(cls, name, arguments), base, by_name=True, recipe=recipe)


def split_label(label: str) -> tuple[str, str]:
    """Returns a label's name, and its `:key=value` options."""
    options = re.search(r"(:[\w-]+=[^:]*)+$", label)
    return (label[: options.start()], options[0]) if options else (label, "")


def parse_pairs(text: str) -> dict[str, str]:
    """Reads `key=value:key=value`."""
    pairs = [part.partition("=") for part in text.split(":") if part]
    values = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    if len(values) < len(pairs):
        raise InputError(f"{brief(text)} sets an option twice; keep one")
    return values


def find_class(target: str, base: type[T]) -> type[T]:
    """Imports the subclass of `base` that `package.module:Class` names."""
    place, _, name = target.rpartition(":")
    with _refusing_failures(place):
        try:
            module = importlib.import_module(place)
        except (ImportError, ValueError, TypeError) as error:
            mend = "write options as NAME:key=value, and your own class as FILE.py:CLASS"
            raise InputError(f"{target}: {error}; {mend}") from None
    return _class_in(module, place, name, base)


def _program_at(place: str) -> Program | None:
    """Reads a user's file, also if it is named as a module. Python imports packages and libraries itself."""
    if not place.endswith(".py"):
        spec = find_module(place) if place.isidentifier() and place not in sys.modules else None
        if spec is None or is_installed(spec) or Path(spec.origin or "").name != f"{place}.py":
            return None
        place = str(spec.origin)
    text = open_source(place).text()
    return Program(Path(place).expanduser().resolve(), text)


def _run(program: Program, place: str) -> types.ModuleType:
    with _refusing_failures(place):
        module = program.run()
        program.read_lazy_imports()
    return module


def _class_in(module: types.ModuleType, place: str, name: str, base: type[T]) -> type[T]:
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if name not in classes:
        found = f"it defines: {', '.join(classes)}" if classes else "it defines none"
        raise InputError(f"{place}: no subclass of kvsim.{base.__name__} is called {brief(name)}; {found}")
    return classes[name]


@contextlib.contextmanager
def _refusing_failures(name: str) -> Iterator[None]:
    """Turns whatever a user's code raises into bad input. That includes `SystemExit`, but not Ctrl-C."""
    try:
        yield
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise InputError(f"{name}: {describe_failure(error)}") from None


def _construct(cls: type[T], name: str, arguments: dict[str, object]) -> T:
    with _refusing_failures(name):
        try:
            return cls(**arguments)
        except ValueError as error:  # how a constructor refuses an option
            raise InputError(f"{name}: {error}") from None


def _read_options(cls: type, name: str, options: dict[str, str]) -> dict[str, object]:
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
    return values


def _read_value(text: str, parameter: inspect.Parameter | None) -> object:
    """Reads an option as its annotation says, or else as the text looks. A number must stay a number."""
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
    """Returns the constructor arguments that an instance keeps under their own names, unless at their defaults."""
    parameters = inspect.signature(type(instance)).parameters
    kept = {name: getattr(instance, name, parameter.default) for name, parameter in parameters.items()}
    simple = {name: value for name, value in kept.items() if isinstance(value, int | float | str)}
    return {name: value for name, value in simple.items() if value != parameters[name].default}
