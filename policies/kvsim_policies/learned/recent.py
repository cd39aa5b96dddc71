"""The latest requests that the cache has admitted. Compiled."""

from kvsim_policies.learned.history import Piece
from kvsim_policies.request import RequestInfo
from kvsim_policies.run import Run


class Recent:
    """A request since its latest admission."""

    def __init__(self, arrival_s: float, admitted_s: float) -> None:
        self.arrival_s = arrival_s
        self.admitted_s = admitted_s
        self.pieces: list[Piece] = []  # none until it is released
        self.left_behind: list[Run] = []  # what went idle before that: windows, states and a lower tier's copies


class RecentRequests:
    """Holds up to twice `most_requests`: when it is full, the older half is dropped at once."""

    def __init__(self, most_requests: int) -> None:
        self._most_requests = most_requests
        self._by_index: dict[int, Recent] = {}

    def admit(self, request: RequestInfo, now_s: float) -> bool:
        """Returns whether this is its first admission. A server may give an index out again."""
        before = self._by_index.pop(request.index, None)
        self.get(request.index, now_s).arrival_s = request.time_s
        return before is None or before.arrival_s != request.time_s

    def get(self, index: int, now_s: float) -> Recent:
        """One that has been forgotten counts as admitted now."""
        request = self._by_index.get(index)
        if request is None:
            if len(self._by_index) >= 2 * self._most_requests:
                self._by_index = dict(list(self._by_index.items())[self._most_requests :])
            request = self._by_index[index] = Recent(now_s, now_s)
        return request
