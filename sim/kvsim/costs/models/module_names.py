"""Matches a model's matrices to the modules that a quantization scheme lists by name, wildcard or `re:` pattern."""

import itertools
import re
from collections.abc import Iterable

from kvsim.costs.models.config import Fields
from kvsim.costs.models.layer import Layer, Matrix
from kvsim_base.errors import brief

HEAD = ["lm_head", "head"]
# What comes before `layers` in the names of the language model. A vision tower's names begin otherwise.
_PREFIXES = "", "model.", "model.language_model.", "language_model.model.", "language_model.", "backbone."
_PREFIX = re.compile(r"^((model|language_model|backbone|transformer|decoder|llm|thinker)\.)+")
_ONE_EXPERT = re.compile(r"(?<=\bexperts\.)\d+")
_ALIASES = {
    "experts": ("experts.0", "experts"),
    "shared_experts": ("shared_experts", "shared_expert"),
    "gate_proj": ("gate_proj", "gate_up_proj", "w1"),
    "up_proj": ("up_proj", "gate_up_proj", "w3"),
    "down_proj": ("down_proj", "w2"),
    "q_proj": ("q_proj", "qkv_proj"),
    "k_proj": ("k_proj", "qkv_proj"),
    "v_proj": ("v_proj", "qkv_proj"),
    "in_proj_qkv": ("in_proj_qkv", "in_proj_qkvz"),
    "in_proj_z": ("in_proj_z", "in_proj_qkvz"),
    "in_proj_ba": ("in_proj_ba", "in_proj_a", "in_proj_b"),
}


def names_of(index: int, layer: Layer, matrix: Matrix) -> list[str]:
    """Lists the names that a checkpoint may give to a matrix. A layer's first expert stands for all of them."""
    parts = [_ALIASES.get(part, (part,)) for part in matrix.name.split(".")]
    paths = itertools.product([f"layers.{index}"], layer.module_names, *parts)
    return [".".join(filter(None, path)) for path in paths]


class Modules:
    """Some of a checkpoint's modules. To name a module is to name all that it holds."""

    def __init__(self, section: Fields, patterns: Iterable[object]) -> None:
        texts = list(map(str, patterns))
        plain = {_ONE_EXPERT.sub("0", _PREFIX.sub("", text)).strip(".") for text in texts if not text.startswith("re:")}
        self._names = {text for text in plain if "*" not in text}
        wildcards = [re.escape(text).replace(r"\*", ".*") for text in sorted(plain - self._names)]
        self._wildcards = re.compile(rf"({'|'.join(wildcards)})(\.|$)") if wildcards else None
        try:
            self._expressions = [re.compile(text[3:]) for text in texts if text.startswith("re:")]
        except re.error as error:
            raise section.error(f"{brief(error.pattern)} is no regular expression ({error.msg}); mend it") from None

    def __bool__(self) -> bool:
        return bool(self._names or self._wildcards or self._expressions)

    def hold(self, names: list[str]) -> bool:
        """Tells whether a matrix with any of these names is among the modules."""
        return any(self._by_name(name) or self._by_wildcard(name) or self._by_expression(name) for name in names)

    def _by_name(self, name: str) -> bool:
        parts = name.split(".") if self._names else []
        runs = itertools.combinations(range(len(parts) + 1), 2)
        return any(".".join(parts[start:end]) in self._names for start, end in runs)

    def _by_wildcard(self, name: str) -> bool:
        return bool(self._wildcards and (self._wildcards.match(name) or self._wildcards.match(f".{name}")))

    def _by_expression(self, name: str) -> bool:
        return any(expression.match(prefix + name) for expression in self._expressions for prefix in _PREFIXES)
