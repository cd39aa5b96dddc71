"""What a user is told beside the results."""

from enum import Enum

import msgspec


class Level(Enum):
    """How serious a note is."""

    NOTE = "Note"
    WARNING = "Warning"
    ERROR = "Error"


class Note(msgspec.Struct, frozen=True):
    """One thing that a user is told beside the results."""

    text: str
    level: Level = Level.NOTE

    def __str__(self) -> str:
        """Words it as in the `notes` of a JSON document, where a plain note has no prefix."""
        return self.text if self.level is Level.NOTE else f"{self.level.value}: {self.text}"

    @classmethod
    def parse(cls, stored: str) -> "Note":
        """Reads back what `str` gave, which is how traces and files keep their notes."""
        for level in (Level.WARNING, Level.ERROR):
            if stored.startswith(prefix := f"{level.value}: "):
                return cls(stored.removeprefix(prefix), level)
        return cls(stored)


def warning(text: str) -> Note:
    return Note(text, Level.WARNING)
