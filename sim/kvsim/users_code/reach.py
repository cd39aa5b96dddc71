"""Finds the users' functions that an object can reach, and the variables in which these could keep state."""

import functools
import sys
import types
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kvsim.users_code.origins import instructions, is_users, users_classes

UNSET: Any = type("Unset", (), {})
"""The value of a variable that does not exist yet."""
_SCALARS = bool, int, float, str, bytes, type(None)


@dataclass(frozen=True, eq=False)
class Variable:
    """A global, an attribute of a class, a function's defaults, or a variable of a closure."""

    owner: Any
    """A module's dictionary, a class, a function or a cell."""
    name: str

    @property
    def key(self) -> tuple[int, str]:
        return id(self.owner), self.name

    def get(self) -> Any:
        if isinstance(self.owner, dict | type):
            return (self.owner if isinstance(self.owner, dict) else vars(self.owner)).get(self.name, UNSET)
        try:
            return getattr(self.owner, self.name)
        except ValueError:  # an empty cell
            return UNSET

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if isinstance(self.owner, dict) and value is UNSET:
            del self.owner[self.name]
        elif isinstance(self.owner, dict):
            self.owner[self.name] = value
        elif value is UNSET:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, value)


class Reach:
    """Follows attributes, closures and the globals that functions name. It stops at kvsim and at libraries."""

    def __init__(self, instance: object) -> None:
        self.functions: list[types.FunctionType] = []
        self.variables: dict[tuple[int, str], Variable] = {}
        self.memoised: list[Any] = []
        """Functions under `functools.cache` or `lru_cache`."""
        self._own_modules = {cls.__module__ for cls in users_classes(instance)}  # even if pip installed them
        self._attributespaces: list[Any] = []
        self._attributes: set[str] = set()
        self._seen: dict[int, object] = {}
        self._unvisited: list[Any] = [instance]
        while self._unvisited:
            while self._unvisited:
                self._visit(self._unvisited.pop())
            for namespace in self._attributespaces:
                self._add(namespace, self._attributes)

    def _visit(self, value: Any) -> None:
        if type(value) in _SCALARS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.ModuleType):
            if self._is_users(value.__name__):
                self._attributespaces.append(vars(value))
        elif isinstance(value, type):
            if self._is_users(value.__module__):
                self._attributespaces.append(value)
                self._add(value, vars(value))
                self._unvisited += [*value.__bases__, *vars(value).values()]
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            self._unvisited.append(value.__func__)
        elif isinstance(value, property):
            self._unvisited += [value.fget, value.fset]
        elif isinstance(value, functools.partial | functools.cached_property):
            self._unvisited.append(value.func)
        elif isinstance(value, functools._lru_cache_wrapper):
            if self._is_users(value.__module__ or ""):
                self.memoised.append(value)
                self._unvisited.append(value.__wrapped__)
        elif isinstance(value, dict | list | tuple):
            self._unvisited += value.values() if isinstance(value, dict) else value
        elif self._is_users(type(value).__module__):
            self._unvisited += [type(value), *getattr(value, "__dict__", {}).values()]

    def _visit_function(self, function: types.FunctionType) -> None:
        self._unvisited.append(vars(function).get("__wrapped__"))
        if not self._is_users(function.__globals__.get("__name__", "")):
            return
        self.functions.append(function)
        for step in instructions(function.__code__):
            if step.opname.endswith("_GLOBAL"):
                self._add(function.__globals__, [step.argval])
            elif "_ATTR" in step.opname or step.opname in ("LOAD_METHOD", "IMPORT_FROM"):
                self._attributes.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                self._unvisited.append(sys.modules.get(step.argval))
        for cell in function.__closure__ or ():
            self._add_variable(Variable(cell, "cell_contents"))
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            self._add_variable(Variable(function, name))

    def _add(self, owner: Any, names: Iterable[str]) -> None:
        for name in names:
            if not name.startswith("__"):
                self._add_variable(Variable(owner, name))

    def _add_variable(self, variable: Variable) -> None:
        if variable.key not in self.variables:
            self.variables[variable.key] = variable
            self._unvisited.append(variable.get())

    def _is_users(self, module_name: str) -> bool:
        return module_name in self._own_modules or is_users(module_name)
