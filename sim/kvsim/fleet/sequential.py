"""A fleet in sequential mode, where each request is done before the next arrives."""

from kvsim.cache.clock import Clock
from kvsim.cache.interface import PrefixCache
from kvsim.fleet.dispatch import ReplicaView
from kvsim.fleet.front_end import FrontEnd
from kvsim_traces.blocks import Request


class SequentialFleet:
    def __init__(
        self,
        caches: list[PrefixCache],
        views: list[ReplicaView],
        front_end: FrontEnd,
        requests: list[Request],
        clock: Clock,
    ) -> None:
        self.views = views
        self._caches = caches
        self._front_end = front_end
        self._requests = requests
        self._clock = clock
        self._served = 0

    def serve_all(self, requests: list[Request]) -> list[int]:
        # Not `map`, which would take a policy's StopIteration for the end of the requests.
        return [self._serve(request) for request in requests]

    def run_until(self, time_ns: int) -> None:
        """Serves the requests that arrive before a time, which must not lie beyond the last arrival."""
        while self._requests[self._served].arrival_ns < time_ns:
            self._serve(self._requests[self._served])
        self._clock.now_ns = time_ns

    def _serve(self, request: Request) -> int:
        self._served += 1
        self._clock.now_ns = request.arrival_ns
        return self._caches[self._front_end.dispatch(request, request.arrival_ns)].serve(request)
