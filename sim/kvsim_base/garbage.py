"""Keeps Python's cycle collector out of work that makes millions of objects, which it would scan again and again."""

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 100_000


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Turns the cycle collector off for the length of a `with` block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    except KeyboardInterrupt:  # takes the new objects for old, or scanning them would come first and take seconds
        gc.freeze()
        gc.unfreeze()
        raise
    finally:
        if was_enabled:
            gc.enable()


def collect_newest() -> None:
    """Frees cycles among the newest objects, once there are many. Call it now and then inside `gc_paused`."""
    if gc.get_count()[0] > _MANY_OBJECTS:
        gc.collect(0)
