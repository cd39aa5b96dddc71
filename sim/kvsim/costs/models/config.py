"""The fields of a `config.json`, with a record of which of them were used."""

import copy
from typing import Any

from kvsim.costs.models.families import FAMILIES, Family
from kvsim_base.errors import InputError, brief
from kvsim_base.keys import squash
from kvsim_base.notes import Note, warning
from kvsim_base.options import integer, number

_LANGUAGE_SECTIONS = "thinker_config", "text_config", "llm_config", "language_config"
_FLATTENED_SECTIONS = "attn_config", "ffn_config"


def is_set(value: object) -> bool:
    """Tells whether a value is other than null, false, 0 or empty, even if it was written as text."""
    return bool(value) and not (isinstance(value, str) and value.lower() in ("0", "false", "null", "none"))


class Fields:
    """One JSON object of a model's files. A value is found under any of several keys, however they are spelled."""

    def __init__(self, name: str, stated: dict[str, Any], notes: list[Note]) -> None:
        self.name = name
        self.notes = notes
        self.stated = stated
        self._values = _squashed(stated)
        self._used: set[str] = set()

    def get(self, *keys: str) -> Any:
        """Returns the first value that is not null, and records all the keys as used."""
        self._used.update(map(squash, keys))
        return self.peek(*keys)

    def peek(self, *keys: str) -> Any:
        """Does the same as `get`, but records nothing."""
        return next((value for key in keys if (value := self._values.get(squash(key))) is not None), None)

    def count(self, *keys: str, default: int | None = None, most: int = 10**8) -> int:
        """Reads a size. It may be 0 only if the default is."""
        value = self.get(*keys)
        if value is None:
            if default is None:
                raise self.error(f"{keys[0]} is missing; pass the config.json of a decoder-only language model")
            return default
        key = next(key for key in keys if self.peek(key) is not None)
        return self._whole(key, value, 0 if default == 0 else 1, most)

    def number(self, key: str) -> float | None:
        try:
            return None if self.get(key) is None else float(number(0, 1e9)(self.get(key)))
        except ValueError as error:
            raise self.error(f"{key} is {brief(self.get(key))}: {error}") from None

    def flag(self, *keys: str, default: bool = False) -> bool:
        return default if self.get(*keys) is None else str(self.get(*keys)).lower() in ("true", "1")

    def items(self, key: str, layers: int | None = None) -> list[Any]:
        """Reads a list, or one with an entry for each of these layers. Entries beyond them are for draft layers."""
        value = self.get(key) or []
        if not isinstance(value, list) and not (layers and isinstance(value, str)):
            raise self.error(f"{key} is {brief(value)}: expected a list")
        if layers and len(value) < layers:
            raise self.error(f"{key} lists {len(value)} of the {layers} layers; list them all")
        return list(value[:layers])

    def counts(self, key: str, layers: int | None = None) -> list[int]:
        return [self._whole(f"an entry of {key}", item, 0, 10**8) for item in self.items(key, layers)]

    def section(self, *keys: str) -> "Fields":
        """Reads an inner object, which is empty if it is absent."""
        return self.inner(keys[0], self.get(*keys) or {})

    def inner(self, label: str, value: object) -> "Fields":
        if not isinstance(value, dict):
            raise self.error(f"{label} is {brief(value)}: expected a JSON object")
        return Fields(f"{self.name}: {label}", value, self.notes)

    def unused(self) -> list[str]:
        """Lists the keys that the file sets and that nothing has used."""
        return [key for key, value in self.stated.items() if is_set(value) and not self.has_used(key)]

    def has_used(self, key: str) -> bool:
        return squash(key) in self._used

    def warn(self, text: str) -> None:
        self.notes.append(warning(f"{self.name}: {text}."))

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.name}: {cause}")

    def _whole(self, label: str, value: object, least: int, most: int) -> int:
        try:
            return int(integer(least, most)(value))
        except ValueError as error:
            raise self.error(f"{label} is {brief(value)}: {error}") from None


class Config(Fields):
    """The fields of the language model, over the defaults of its family."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.outer = Fields(name, fields, [])
        super().__init__(name, dict(fields), self.outer.notes)
        for section in (*_LANGUAGE_SECTIONS, *_FLATTENED_SECTIONS):
            inner = self.section(section).stated
            self.stated |= inner
            self._values |= _squashed(inner)
        self.model_type = str(self.get("model_type") or "").lower().removesuffix("_model").removesuffix("_text")
        self.family = FAMILIES.get(self.model_type, Family())
        nested_defaults = self.family.nested_defaults if self.peek(*_LANGUAGE_SECTIONS) else {}
        idle = dict.fromkeys(self.family.idle_keys)
        self._values = _squashed(nested_defaults | self.family.defaults) | self._values | _squashed(idle)
        self._used.update(map(squash, idle))
        self.width = self.count("hidden_size", "n_embd", "n_embed", "d_model")
        self.layer_index = 0
        self.layer_kind = ""

    def of_layer(self, index: int, kind: str, overrides: dict[str, Any]) -> "Config":
        """Returns the fields as one layer sees them. What is used there counts as used here."""
        layer = copy.copy(self)
        layer.layer_index, layer.layer_kind, layer._values = index, kind, self._values | _squashed(overrides)
        return layer

    def states(self, key: str) -> bool:
        """Tells whether the file itself sets a key, and not only its family."""
        return is_set(_squashed(self.stated).get(squash(key)))


def _squashed(fields: dict[str, Any]) -> dict[str, Any]:
    return {squash(key): value for key, value in fields.items()}
