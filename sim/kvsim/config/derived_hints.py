"""The value of --hints."""

import msgspec

from kvsim.config.plugins import parse_pairs
from kvsim_base.options import choice, number

ATTRIBUTES_BY_KIND = {
    "resume": ("resume_in_s", "is_last_turn"),
    "last-turn": ("is_last_turn",),
    "retention": ("retention_priority", "retention_s"),
}


class DerivedHints(msgspec.Struct, frozen=True):
    """Hints that are worked out from the trace's future, as if its clients had sent them."""

    kind: str
    error: float = 1.0
    """An announced time is the true one times `error` to the power of a standard normal number."""

    @property
    def attributes(self) -> tuple[str, ...]:
        return ATTRIBUTES_BY_KIND[self.kind]

    def __str__(self) -> str:
        return self.kind if self.error == 1 else f"{self.kind}:error={self.error:.12g}"


def parse_hints(wanted: object) -> DerivedHints:
    name, _, options = str(wanted).partition(":")
    kind, pairs = choice(*ATTRIBUTES_BY_KIND)(name.replace("_", "-")), parse_pairs(options)
    if kind == "last-turn" and pairs:
        raise ValueError("last-turn announces no time, so it has no options")
    if pairs.keys() - {"error"}:
        raise ValueError(f"its one option is error, as in {kind}:error=2")
    try:
        return DerivedHints(kind, number(1, 1000)(pairs.get("error", "1").removesuffix("x")))
    except ValueError as error:
        raise ValueError(f"error is a factor, and 1 is exact; {error}") from None
