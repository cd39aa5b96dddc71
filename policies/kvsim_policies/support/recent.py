"""A mapping whose memory is bounded, for policies that run as long as a server does."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")
MOST_ENTRIES = 1 << 14


class Recent(OrderedDict[K, V]):
    """Keeps the entries that were put last."""

    def __init__(self, most_entries: int | None = None) -> None:
        super().__init__()
        self._most_entries = most_entries or MOST_ENTRIES

    def put(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._most_entries:
            self.popitem(last=False)
