"""Results go to standard output and to files; notes and errors go to standard error."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import TextIO

from kvsim.results.text.escaping import terminal_text
from kvsim_base.errors import InputError
from kvsim_base.notes import Level, Note

FELL, ERROR, PIPE_CLOSED = 1, 2, 141  # exit statuses


def show(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"standard output cannot be written ({error.strerror}); send it elsewhere") from None


def tell(*notes: Note | str) -> None:
    """Prints notes under their levels. Text is taken as a note in its stored form."""
    for given in notes:
        note = given if isinstance(given, Note) else Note.parse(given)
        try:
            print(terminal_text(f"{note.level.value}: {note.text}"), file=sys.stderr)
        except OSError:  # there is nowhere left to say so, and the other outputs must still be written
            _discard(sys.stderr)


def deliver(outputs: Iterable[Callable[[], int | None]]) -> int:
    """Writes every output, whichever of them fail, and returns the exit status. An output may return a status too."""
    statuses = []
    for write in outputs:
        try:
            statuses.append(write() or 0)
        except Exception as error:
            statuses.append(report_failure(error))
    return ERROR if ERROR in statuses else max(statuses, default=0)


def report_failure(error: BaseException) -> int:
    """Tells of an exception in one line, and returns its exit status. That is never 1, which means a fall."""
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
    if isinstance(error, BrokenPipeError):  # as after `| head`
        return PIPE_CLOSED
    tell(Note(_in_one_line(error), Level.ERROR))
    return ERROR


def _in_one_line(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; use fewer --jobs, fewer rows or a --limit"
    if isinstance(error, OSError):
        return f"the system refused an operation: {error}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
    return f"kvsim failed unexpectedly ({place}: {type(error).__name__}: {error}); please report this with the command"


def _discard(stream: TextIO) -> None:
    """Points a broken stream at nothing. Python would otherwise fail to flush it at exit, and change the status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
