"""The clients of a closed loop, who send a request only some time after those that it waits for have ended."""

from collections.abc import Iterable
from typing import NamedTuple

from kvsim_traces.waits import Awaited

Sendings = list[tuple[int, int]]
"""Requests, each with the time at which it arrives."""


class Loop(NamedTuple):
    """Which requests wait for which, and for how long after. Simulations share it."""

    awaited: Awaited
    think_ns: list[int]


class Clients:
    """Sends each waiting request once. Those that wait for nothing come at the trace's own times."""

    def __init__(self, loop: Loop | None, requests: int) -> None:
        self.is_closed = loop is not None
        self._requests = requests
        self.is_over = False
        """If so, what was due to be sent is called off."""
        awaited, self._think_ns = loop or ([], [])
        self._unmet = [len(calls) for calls in awaited]
        self._ready_ns = [0] * len(awaited)
        self._followers: dict[int, list[int]] = {}
        for request, calls in enumerate(awaited):
            for call in calls:
                self._followers.setdefault(call, []).append(request)

    def at_fixed_times(self) -> Iterable[int]:
        if not self.is_closed:
            return range(self._requests)
        return [request for request, unmet in enumerate(self._unmet) if not unmet]

    def opening(self) -> Sendings:
        """What is sent before any request has ended, besides those at fixed times."""
        return []

    def after(self, ended: int, end_ns: int) -> Sendings:
        """What the end of a request sets off."""
        sendings = []
        for request in self._followers.get(ended, ()):
            self._unmet[request] -= 1
            self._ready_ns[request] = max(self._ready_ns[request], end_ns)
            if not self._unmet[request]:
                sendings.append((request, self._ready_ns[request] + self._think_ns[request]))
        return sendings


class SessionClients(Clients):
    """Keeps some sessions going, and starts the next when one ends, until the measured requests have all ended."""

    def __init__(self, loop: Loop, clients: int, session: list[int], measured: list[int]) -> None:
        super().__init__(loop, len(session))
        self._clients = clients
        self._session = session
        self._measured = set(measured)
        count = max(session) + 1
        self._openers: list[list[int]] = [[] for _ in range(count)]
        self._left = [0] * count
        self._end_ns = [0] * count
        self._started = 0
        for request, calls in enumerate(loop.awaited):
            self._left[session[request]] += 1
            if not calls:
                self._openers[session[request]].append(request)

    def at_fixed_times(self) -> Iterable[int]:
        return ()

    def opening(self) -> Sendings:
        return [sending for _ in range(self._clients) for sending in self._start(0)]

    def after(self, ended: int, end_ns: int) -> Sendings:
        self._measured.discard(ended)
        self.is_over = not self._measured
        if self.is_over:
            return []
        session = self._session[ended]
        self._left[session] -= 1
        self._end_ns[session] = max(self._end_ns[session], end_ns)
        return super().after(ended, end_ns) if self._left[session] else self._start(self._end_ns[session])

    def _start(self, now_ns: int) -> Sendings:
        if self._started == len(self._openers):
            return []
        self._started += 1
        return [(request, now_ns + self._think_ns[request]) for request in self._openers[self._started - 1]]
