"""Attributes are what a trace says of a request besides its tokens and times, such as its priority."""

from __future__ import annotations

import dataclasses
from typing import Final

import numpy as np
from numpy.typing import NDArray

ABSENT: Final = -(2**63)
"""Stands in a column for a request that has no value."""


@dataclasses.dataclass(frozen=True, eq=False)
class Attribute:
    """The values of one attribute, with one entry for each request of a trace."""

    column: NDArray[np.int64]
    """Holds the number itself, or the index of the text in `labels`, or `ABSENT`."""
    labels: tuple[str, ...] | None = None
    """The distinct texts of a text attribute. It is None for a number."""

    def values(self) -> list[int | str | None]:
        """Returns each request's number or text, and None where a request has none."""
        labels = self.labels
        return [
            None if entry == ABSENT else entry if labels is None else labels[entry] for entry in self.column.tolist()
        ]

    def take(self, requests: NDArray[np.int64] | slice) -> Attribute:
        """Returns the values of these requests, in this order."""
        return Attribute(self.column[requests], self.labels)
