"""Gives each simulation fresh state where the code cannot be run anew, as in a script or a notebook.

A simulation works on copies of the variables that the code can reach. Afterwards its changes are added to the
originals, so that a script can read the list that its policy appended to. The next simulation does not see these
changes, unless the script itself has changed the variable since.
"""

import contextlib
import copy
import itertools
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from kvsim.users_code.origins import is_users
from kvsim.users_code.reach import UNSET, Reach, Variable

_DATA = dict, list, set, tuple, deque, bytearray, np.ndarray, types.SimpleNamespace, random.Random, itertools.count


@dataclass(frozen=True)
class _Change:
    """What simulations have done to a variable."""

    variable: Variable  # keeps its owner alive, whose id is in the key
    initial: Any
    left_as: object


_changes: dict[tuple[int, str], _Change] = {}  # as long-lived as the variables, which outlast a sweep


class Generators:
    """The state of the global random generators of Python and NumPy, at the time when this was made."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._numpy = np.random.get_state() if "numpy.random" in sys.modules else None

    def restore(self) -> None:
        random.setstate(self._python)
        if self._numpy is not None:
            np.random.set_state(self._numpy)


@contextlib.contextmanager
def fresh_state(reaches: Sequence[Reach], hands_back: bool) -> Iterator[None]:
    """Inside, the variables are as if no simulation had ever run. Changes to them are dropped unless `hands_back`."""
    variables = {key: variable for reach in reaches for key, variable in reach.variables.items()}
    originals = {key: variable.get() for key, variable in variables.items()}
    initials = {key: _initial(variable) for key, variable in variables.items()}
    memo: dict[int, Any] = {}  # two names for one list stay so
    copies = {key: _copied(value, memo) for key, value in initials.items()}
    before = {key: _signature(value) for key, value in copies.items() if hands_back}
    for key, variable in variables.items():
        variable.set(copies[key])
    for reach in reaches:
        for function in reach.memoised:
            function.cache_clear()
    try:
        yield
    finally:
        finals = {key: variable.get() for key, variable in variables.items()}
        changed = [key for key in before if _signature(finals[key]) != before[key]]
        memo = {}
        initials = {key: _copied(initials[key], memo) for key in changed}  # merging may alter the ones above
        merged: dict[tuple[int, int], Any] = {}
        for key, variable in variables.items():
            variable.set(originals[key])
            if key in initials:
                variable.set(_merge(originals[key], initials[key], finals[key], merged))
        for key, initial in initials.items():
            _changes[key] = _Change(variables[key], initial, _signature(variables[key].get()))


def _initial(variable: Variable) -> Any:
    change = _changes.get(variable.key)
    if change and change.left_as == _signature(variable.get()):
        return change.initial
    _changes.pop(variable.key, None)
    return variable.get()


def _is_data(value: Any) -> bool:
    module = type(value).__module__
    is_users_object = is_users(module) and not isinstance(value, type | Enum)
    return isinstance(value, _DATA) or module.startswith("numpy.random") or is_users_object


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """What is no plain data, or cannot be copied, is shared: a model from a library, an open file, a lock."""
    if _is_data(value):
        known = set(memo)
        try:
            return copy.deepcopy(value, memo)
        except Exception:
            for half_copied in set(memo) - known:
                del memo[half_copied]
    return value


def _signature(value: Any) -> object:
    """Returns something that changes when the value does."""
    if isinstance(value, int | float | str | bytes):
        return repr(value)
    if not _is_data(value):
        return id(value)
    try:
        return pickle.dumps(value)
    except Exception:  # above all, an object of a class that was defined inside a function
        return repr((value, getattr(value, "__dict__", None)))


def _merge(original: Any, initial: Any, final: Any, merged: dict[tuple[int, int], Any]) -> Any:
    """Applies to `original` what a simulation did between `initial` and `final`, in place where it can."""
    if type(original) is type(initial) is type(final) is int:  # taken for a counter
        return original + final - initial
    if type(original) is not type(final) or original is final or not _is_data(final):
        return final
    if (id(original), id(final)) in merged:
        return merged[id(original), id(final)]
    merged[id(original), id(final)] = original
    if isinstance(final, list | deque):
        kept = len(initial) if type(initial) is type(final) else 0
        items = [*itertools.islice(final, kept), *itertools.islice(original, kept, None)]
        original.clear()
        original.extend([*items, *itertools.islice(final, kept, None)])
    elif isinstance(final, dict):
        for key, value in final.items():
            was = initial.get(key, UNSET) if isinstance(initial, dict) else UNSET
            original[key] = _merge(original.get(key, UNSET), was, value, merged)
    elif isinstance(final, set):
        original.update(final)
    elif hasattr(final, "__dict__") and not isinstance(final, random.Random | tuple):
        _merge(vars(original), getattr(initial, "__dict__", UNSET), vars(final), merged)
    else:
        merged[id(original), id(final)] = final
    return merged[id(original), id(final)]
