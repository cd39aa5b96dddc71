"""Compares a user's class with its base class, to find the slips that Python lets pass."""

import difflib
import inspect
import numbers
from collections.abc import Iterator
from typing import Any

from kvsim.users_code.origins import instructions, is_kvsim, users_classes
from kvsim.users_code.reach import Reach
from kvsim_base.errors import InputError

_SIMILAR, _NEARLY_EQUAL = 0.72, 0.85  # shares of matching letters


def review_names(label: str, instance: object, base: type) -> list[str]:
    """Refuses a member that can only be a misspelling, and returns warnings about doubtful ones.

    A member is suspected only if none of the user's code uses it, and it has the form of the one that it resembles.
    """
    contract = _contract(base)
    own = {name: value for cls in reversed(users_classes(instance)) for name, value in vars(cls).items()}
    parent = next(cls for cls in type(instance).__mro__ if is_kvsim(cls.__module__))
    attributes = {name: value for name, value in vars(instance).items() if name not in _arguments(instance)}
    overridden = contract.keys() & (own.keys() | vars(instance).keys())
    does_nothing = parent is base and not overridden
    used, warnings = _used_names(instance) | set(dir(parent)), []
    for name, value in (own | attributes).items():
        if name in used or name.startswith("__"):
            continue
        alike = [member for member in contract if member not in overridden and _same_form(value, contract[member])]
        likeness, meant = max(((_likeness(name, member), member) for member in alike), default=(0.0, ""))
        slip = f"{label}: nothing uses `{name}`, and kvsim.{base.__name__} has `{meant}`"
        if likeness >= _NEARLY_EQUAL or (likeness >= _SIMILAR and does_nothing):
            raise InputError(f"{slip}; correct the name, or remove it")
        if likeness >= _SIMILAR:
            warnings.append(f"{slip}; is it misspelled?")
    if does_nothing:
        warnings.append(f"{label} overrides nothing of kvsim.{base.__name__}, which has: {', '.join(contract)}.")
    return warnings


def unusable_members(instance: object, base: type) -> Iterator[str]:
    """Describes each override that kvsim cannot call or read as the base class promises."""
    for name, default in _contract(base).items():
        value = inspect.getattr_static(instance, name)
        if isinstance(value, property):
            continue
        if not inspect.isfunction(default):
            if not isinstance(value, numbers.Real | type(default)) or value != value:
                wanted = "True or False" if isinstance(default, bool) else "a number"
                yield f"`{name}` is {value!r}; it must be {wanted}"
        elif reason := _call_refusal(getattr(instance, name), list(inspect.signature(default).parameters)[1:]):
            yield f"`{name}` cannot be called as {name}({', '.join(inspect.signature(default).parameters)}): {reason}"


def _contract(base: type) -> dict[str, Any]:
    return {name: getattr(base, name) for name in dir(base) if not name.startswith("_")}


def _arguments(instance: object) -> tuple[str, ...]:
    code = getattr(type(instance).__init__, "__code__", None)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()


def _used_names(instance: object) -> set[str]:
    """Returns the attributes that the user's code reads, and its strings, which it may pass to `getattr`."""
    steps = [step for function in Reach(instance).functions for step in instructions(function.__code__)]
    reads = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_CONST")
    operands = [step.argval for step in steps if step.opname in reads]
    return {operand for operand in operands if isinstance(operand, str)}


def _same_form(value: Any, default: Any) -> bool:
    if not inspect.isfunction(default):
        return isinstance(value, bool if isinstance(default, bool) else int | float)
    arguments = list(inspect.signature(default).parameters)
    if isinstance(value, staticmethod):
        return not _call_refusal(value.__func__, arguments[1:])
    return inspect.isfunction(value) and not _call_refusal(value, arguments)


def _call_refusal(function: Any, arguments: list[str]) -> str | None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        return str(error)
    except ValueError:  # a compiled function need not tell its signature
        pass
    return None


def _likeness(name: str, member: str) -> float:
    """Returns 1 for names that differ in case, underscores, the order of letters or one wrong letter."""
    a, b = (text.lower().replace("_", "") for text in (name, member))
    one_wrong_letter = len(a) == len(b) > 3 and sum(x != y for x, y in zip(a, b, strict=True)) == 1
    if one_wrong_letter or sorted(a) == sorted(b):
        return 1.0
    return difflib.SequenceMatcher(None, a, b).ratio()
