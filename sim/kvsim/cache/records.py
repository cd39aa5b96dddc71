"""What a simulation records of each request. Compiled."""

from typing import Final

NEVER: Final = -1
"""In place of a time."""


class Records:
    """Named columns with a number for each request. A part asks for those that it fills, and replicas share them."""

    def __init__(self, requests: int) -> None:
        self.requests = requests
        self.columns: dict[str, list[int]] = {}

    def column(self, name: str, initial: int = 0) -> list[int]:
        if name not in self.columns:
            self.columns[name] = [initial] * self.requests
        return self.columns[name]
