"""Keeps Python's cycle collector out of work that makes millions of objects, which it would scan again and again."""

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 100_000


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_newest() -> None:
    """Call this now and then while paused, in work that may make cycles. It scans each object once at most."""
    if gc.get_count()[0] > _MANY_OBJECTS:
        gc.collect(0)
