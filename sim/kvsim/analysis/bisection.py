"""Searches for the rate or the fleet at which a simulation stops passing a test.

A search is a generator. It yields the settings to try, is sent whether they passed, and returns what it found.
"""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeAlias, TypeVar

from kvsim.config.settings import Settings

T = TypeVar("T")
Q = TypeVar("Q")
Search: TypeAlias = Generator[Settings, bool, T]

_RATE_PRECISION = 1.02
_RATE_RANGE = 1e6


def side_by_side(
    test: Callable[[list[Q]], list[bool]], searches: Iterable[Generator[Q, bool, T]], at_once: float = math.inf
) -> list[T]:
    """Runs searches in rounds, so that the simulations of a round can share the cores. Returns what each found."""
    waiting, found = list(enumerate(searches)), dict[int, T]()
    asking: list[tuple[int, Generator[Q, bool, T], Q]] = []

    def advance(index: int, search: Generator[Q, bool, T], passed: bool | None) -> None:
        try:
            asking.append((index, search, next(search) if passed is None else search.send(passed)))
        except StopIteration as end:
            found[index] = end.value

    while waiting or asking:
        while waiting and len(asking) < at_once:
            advance(*waiting.pop(0), None)
        asked, asking = asking, []
        for (index, search, _), passed in zip(asked, test([question for *_, question in asked]), strict=True):
            advance(index, search, passed)
    return [found[index] for index in sorted(found)]


def highest_speedup(settings: Settings, stride: float, passes_as_it_is: bool = False) -> Search[float]:
    """Finds the highest speedup that passes, to 2%. It is 0 if no rate passes, and infinite if all do.

    The search moves away from the settings' own speedup by growing factors, from `stride` on, and then bisects.
    """
    passing, failing, speedup = 0.0, math.inf, settings.speedup
    while failing > passing * _RATE_PRECISION and 1 / _RATE_RANGE <= speedup <= _RATE_RANGE:
        if (passes_as_it_is and not passing) or (yield settings.changed(speedup=speedup)):
            passing = speedup
        else:
            failing = speedup
        if failing == math.inf:
            next_speedup = passing * stride
        elif not passing:
            next_speedup = failing / stride
        else:
            next_speedup = math.sqrt(passing * failing)
        speedup, stride = float(f"{next_speedup:.3g}"), min(stride**2, 10)
    return math.inf if failing == math.inf else passing


def fewest_replicas(settings: Settings, counts: Sequence[int]) -> Search[int | None]:
    """Finds the first of these rising counts that passes. It looks near the start first, where it usually is."""
    failing, passing = -1, len(counts)
    while passing - failing > 1:
        index = (failing + passing) // 2 if passing < len(counts) else min(2 * failing + 2, passing - 1)
        if (yield settings.changed(replicas=counts[index])):
            passing = index
        else:
            failing = index
    return counts[passing] if passing < len(counts) else None
