"""Reads the traceback of an exception that passed through users' code."""

import traceback
import types

from kvsim.users_code.origins import is_kvsim, is_library


def frames_of(error: BaseException) -> list[tuple[types.FrameType, int]]:
    """Returns the frames that an exception passed with their lines, outermost first."""
    return list(traceback.walk_tb(error.__traceback__))


def in_kvsim(frame: types.FrameType) -> bool:
    """Says whether a frame runs kvsim's code, compiled or not."""
    return is_kvsim(frame.f_globals.get("__name__", ""))


def in_library(frame: types.FrameType) -> bool:
    """Says whether a frame runs the code of Python itself or of an installed library."""
    file = frame.f_code.co_filename
    return not in_kvsim(frame) and (is_library(file) or file.startswith("<frozen"))


def describe_failure(error: BaseException) -> str:
    """Says in one line what a user's code raised, and at which of their lines."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    what = type(error).__name__
    if isinstance(error, SystemExit):
        what += f": it tried to end the program with status {error.code!r}"
    elif str(error):
        what += f": {error}"
    for frame, line in reversed(frames_of(error)):
        if not in_kvsim(frame) and not in_library(frame):
            return f"{frame.f_code.co_filename}, line {line}, in {frame.f_code.co_name}: {what}"
    return what
