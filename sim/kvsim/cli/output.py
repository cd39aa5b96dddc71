"""Results go to standard output; notes go to standard error."""

import sys

from kvsim.results.escaping import terminal_text
from kvsim_base.notes import Note


def show(text: str) -> None:
    print(text.encode(sys.stdout.encoding or "utf-8", "replace").decode(sys.stdout.encoding or "utf-8"), flush=True)


def tell(*notes: Note | str) -> None:
    """Prints notes under their levels. Text is taken as a note in its stored form."""
    for given in notes:
        note = given if isinstance(given, Note) else Note.parse(given)
        print(terminal_text(f"{note.level.value}: {note.text}"), file=sys.stderr)
