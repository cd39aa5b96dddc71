"""Results go to standard output; notes go to standard error."""

import sys

from kvsim.results.escaping import terminal_text


def show(text: str) -> None:
    print(text.encode(sys.stdout.encoding or "utf-8", "replace").decode(sys.stdout.encoding or "utf-8"), flush=True)


def tell(*notes: str) -> None:
    for note in notes:
        print(terminal_text(note if note.startswith(("Warning:", "Error:")) else f"Note: {note}"), file=sys.stderr)
