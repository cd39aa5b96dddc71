"""Shows a router the replicas as they were some time ago.

No history is kept. A simulation is deterministic, so a second one that repeats the router's choices and stays behind
by the delay *is* the past, whatever the caches, tiers and clients are. It starts when a router first looks back.
"""

import functools
import math
import numbers
from collections.abc import Callable
from typing import NamedTuple

from kvsim.fleet.dispatch import ReplicaView
from kvsim.fleet.errors import RouterError

_MOST_DELAYS = 4


class Rerun(NamedTuple):
    """The same simulation once more, from its start."""

    views: list[ReplicaView]
    run_until: Callable[[int], None]
    """Goes on to just before the arrivals of an instant."""


def open_past(views: list[ReplicaView], rerun: Callable[[], Rerun]) -> None:
    """Makes `ago` work on all the views of one simulation."""
    past = _Past(views, rerun)
    for index, view in enumerate(views):
        view._look_back = functools.partial(past.view, index)


class _Past:
    def __init__(self, views: list[ReplicaView], rerun: Callable[[], Rerun]) -> None:
        self._views = views
        self._rerun = rerun
        self._followers: dict[float, _Follower] = {}  # by their delays

    def view(self, index: int, delay_ms: float) -> ReplicaView:
        follower = self._followers.get(delay_ms) or self._start(delay_ms)
        return follower.view(index, self._views[index]._dispatcher.now_ns)

    def _start(self, delay_ms: float) -> "_Follower":
        if not (isinstance(delay_ms, numbers.Real) and 0 < float(delay_ms) < math.inf):
            raise RouterError(f"it asked for ago({delay_ms!r}); a delay must be a number of 0 or more")
        if len(self._followers) == _MOST_DELAYS:
            raise RouterError(f"each delay given to ago() costs a further simulation; use at most {_MOST_DELAYS}")
        rerun = self._rerun()
        for view, past_view in zip(self._views, rerun.views, strict=True):
            past_view._dispatcher.follow(view._dispatcher)
            past_view._look_back = _refuse_to_look_back
        follower = self._followers[delay_ms] = _Follower(rerun, delay_ms)
        return follower


class _Follower:
    """A rerun that stays behind by one delay."""

    def __init__(self, rerun: Rerun, delay_ms: float) -> None:
        self._views, self._run_until = rerun
        self._delay_ns = max(round(min(delay_ms, 1e12) * 1e6), 1)
        self._now_ns = 0

    def view(self, index: int, now_ns: int) -> ReplicaView:
        if now_ns != self._now_ns:
            self._now_ns, then_ns = now_ns, max(now_ns - self._delay_ns, 0)
            self._run_until(then_ns)
            for view in self._views:
                view._dispatcher.now_ns = then_ns
        return self._views[index]


def _refuse_to_look_back(delay_ms: float) -> ReplicaView:
    raise RouterError("it called ago() on a view of the past; give the whole delay in one call")
