"""The value of --speculative."""

import msgspec

from kvsim.config.plugins import parse_pairs
from kvsim_base.options import choice, integer, number

_EXAMPLE = "method=eagle:tokens=3:rate=0.7, or accepted=2 in place of the rate"
_PARSERS = {
    "method": choice("eagle", "eagle3", "mtp", "ngram"),
    "tokens": integer(1, 64),
    "accepted": integer(0, 64),
    "rate": number(0, 1),
}


class Speculation(msgspec.Struct, frozen=True):
    """Each step verifies `tokens` drafts. The first `accepted` are right, or else each is with the chance `rate`."""

    tokens: int
    method: str = "eagle"
    accepted: int | None = None
    rate: float | None = None

    @property
    def keeps_kv(self) -> bool:
        """Whether the drafter is a model, with KV of its own in the same blocks."""
        return self.method != "ngram"

    def __str__(self) -> str:
        return ":".join(f"{key}={value}" for key in _PARSERS if (value := getattr(self, key)) is not None)


def parse_speculation(wanted: object) -> Speculation:
    pairs = parse_pairs(str(wanted))
    if not pairs.keys() <= _PARSERS.keys() or "tokens" not in pairs or ("accepted" in pairs) == ("rate" in pairs):
        raise ValueError(f"expected {_EXAMPLE}")
    values = {}
    for key, text in pairs.items():
        try:
            values[key] = _PARSERS[key](text)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    if values.get("accepted", 0) > values["tokens"]:
        raise ValueError("more drafts are accepted than there are tokens")
    return Speculation(**values)
