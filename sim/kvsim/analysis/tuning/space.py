"""A policy with ranges in place of values, as in `flop-efficiency:alpha=0..8:leaves=true|false`."""

import inspect
from collections.abc import Mapping
from typing import Any

from kvsim.config.plugins import parse_pairs, split_label
from kvsim.config.settings import SETTINGS
from kvsim_base.errors import InputError, brief

_LOGARITHMIC_FROM = 100  # the ratio of a range's ends


class Space:
    """The labels of a policy that a search may try. Making one checks that the policy takes each end and choice."""

    def __init__(self, text: object) -> None:
        self._name, options = split_label(text.strip()) if isinstance(text, str) else ("", "")
        given = parse_pairs(options)
        self._ranges = {key: value.split("..", 1) for key, value in given.items() if ".." in value and "/" not in value}
        self._choices = {key: value.split("|") for key, value in given.items() if "|" in value}
        self._free = self._ranges | self._choices
        self._fixed = {key: value for key, value in given.items() if key not in self._free}
        if any("," in end for ends in self._ranges.values() for end in ends):
            raise InputError(f"--policy {brief(text)}: tune one policy at a time, and part its options with colons")
        if not self._free:
            raise InputError(
                f"--policy {brief(text)} has nothing to search; give an option a range or choices, as in "
                "'flop-efficiency:alpha=0..8:leaves=true|false'"
            )
        first = {key: values[0] for key, values in self._free.items()}
        self.first_label = self.label(first)
        for key, values in self._free.items():
            for value in values:
                policy = SETTINGS["policy"].read(self.label(first | {key: value})).prototype
        self._parameters = inspect.signature(type(policy)).parameters
        self._bounds = {key: self._bounds_of(key) for key in self._ranges}

    @property
    def default_label(self) -> str | None:
        """The policy with the searched options left at their defaults, if all have one."""
        needs_one = any(key in self._parameters and self._default(key) is inspect.Parameter.empty for key in self._free)
        return None if needs_one else self.label({})

    def label(self, values: Mapping[str, object]) -> str:
        return self._name + "".join(f":{key}={value}" for key, value in {**self._fixed, **values}.items())

    def draw(self, trial: Any) -> dict[str, object]:
        """Asks an Optuna trial for a value of each option."""
        values = {key: trial.suggest_categorical(key, choices) for key, choices in self._choices.items()}
        for key, (low, high) in self._bounds.items():
            log = low > 0 and high >= _LOGARITHMIC_FROM * low
            if self._is_whole(key):
                values[key] = trial.suggest_int(key, round(low), round(high), log=log)
            else:
                values[key] = min(max(float(f"{trial.suggest_float(key, low, high, log=log):.3g}"), low), high)
        return values

    def _bounds_of(self, key: str) -> tuple[float, float]:
        try:
            low, high = map(float, self._ranges[key])
        except ValueError:
            low = high = 0
        if not low < high:
            raise InputError(f"{key}={'..'.join(self._ranges[key])}: expected two numbers, the lower first, as in 0..8")
        return low, high

    def _is_whole(self, key: str) -> bool:
        """An annotation decides, and without one the default."""
        annotation = getattr(self._parameters.get(key), "annotation", inspect.Parameter.empty)
        if annotation is inspect.Parameter.empty:
            return type(self._default(key)) is int and all(end.lstrip("-").isdecimal() for end in self._ranges[key])
        return annotation in (int, "int", int | None, "int | None")

    def _default(self, key: str) -> object:
        return getattr(self._parameters.get(key), "default", None)
