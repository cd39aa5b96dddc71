"""Attributes are what a trace says of a request besides its tokens and times, such as its priority."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Final

import numpy as np
from numpy.typing import NDArray

ABSENT: Final = -(2**63)
"""Stands in a column for a request that has no value."""


@dataclasses.dataclass(frozen=True)
class Declaration:
    """Tells the readers how an attribute is written in a trace."""

    is_text: bool
    """Whether its values are text. Otherwise they are whole numbers."""
    other_keys: tuple[str, ...] = ()
    """Keys that mean the same as its name. Where a record has several, the name counts, and then the first here."""


# A new attribute is one entry here. It is then read from every format, kept with its request, and saved.
ATTRIBUTES = {
    "priority": Declaration(is_text=False, other_keys=("request_priority",)),
    "kind": Declaration(is_text=True, other_keys=("request_kind", "request_type")),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Attribute:
    """The values of one attribute, with one entry for each request of a trace."""

    column: NDArray[np.int64]
    """Holds the number itself, or the index of the text in `labels`, or `ABSENT`."""
    labels: tuple[str, ...] | None = None
    """The distinct texts of a text attribute. It is None for a number."""

    @classmethod
    def of(cls, values: Iterable[int | str | None], is_text: bool) -> Attribute:
        """Makes the column from plain values. Texts are numbered from 0 as they first appear."""
        if not is_text:
            return cls(np.array([ABSENT if value is None else value for value in values], np.int64))
        codes: dict[str, int] = {}
        column = [ABSENT if value is None else codes.setdefault(str(value), len(codes)) for value in values]
        return cls(np.array(column, np.int64), tuple(codes))

    @property
    def is_text(self) -> bool:
        return self.labels is not None

    def values(self) -> list[int | str | None]:
        """Returns each request's number or text, and None where a request has none."""
        labels = self.labels
        return [
            None if entry == ABSENT else entry if labels is None else labels[entry] for entry in self.column.tolist()
        ]

    def take(self, requests: NDArray[np.int64] | slice) -> Attribute:
        """Returns the values of these requests, in this order."""
        return Attribute(self.column[requests], self.labels)


def attributes_of(attributes: Mapping[str, Attribute], requests: NDArray[np.int64] | slice) -> dict[str, Attribute]:
    """Returns the attributes of these requests, leaving out any that none of them has."""
    taken = {name: attribute.take(requests) for name, attribute in attributes.items()}
    return {name: attribute for name, attribute in taken.items() if (attribute.column != ABSENT).any()}
