"""Keeps users' code from ending the process, and from writing among the results."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import NoReturn

TURN = threading.RLock()
"""Users' code runs in one thread at a time, since its streams and its globals belong to the whole process."""


@contextlib.contextmanager
def guarded(folders: Iterable[str] = ()) -> Iterator[None]:
    """Inside, what is printed goes to standard error, `os._exit` raises, and imports also look in `folders`."""
    with TURN, _printing_to_stderr(), _exit_raising():
        search_path = list(sys.path)
        sys.path += [folder for folder in folders if folder not in search_path]
        try:
            yield
        finally:
            sys.path[:] = search_path


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Redirects the file descriptor too, which child processes and compiled libraries write to."""
    with contextlib.ExitStack() as undo:
        if sys.__stdout__ and sys.__stderr__:
            sys.__stdout__.flush()
            stdout = os.dup(1)
            undo.callback(os.close, stdout)
            undo.callback(os.dup2, stdout, 1)
            undo.callback(sys.__stdout__.flush)
            os.dup2(2, 1)
        undo.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield


@contextlib.contextmanager
def _exit_raising() -> Iterator[None]:
    real_exit, caller = os._exit, (os.getpid(), threading.get_ident())

    def exit(status: int) -> NoReturn:
        if (os.getpid(), threading.get_ident()) == caller:  # a forked child must still be able to end
            raise SystemExit(status)
        real_exit(status)

    os._exit = exit
    try:
        yield
    finally:
        os._exit = real_exit
