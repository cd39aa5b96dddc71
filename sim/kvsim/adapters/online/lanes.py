"""Finds the lanes of a stream of requests from their block hashes, in bounded memory."""

from array import array
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from kvsim_traces.blocks import Lane

HISTORY_BYTES = 64 << 20
_BYTES_A_BLOCK, _BYTES_A_LANE = 8, 512
_LOOKS_A_CALL = 8  # more than a call adds, and few enough not to hold up a step


class LaneHistory:
    """The lanes that requests have brought, cached or not, so that a policy knows an evicted prefix when it returns.

    A block's hash must cover all blocks before it, as vLLM's does. Beyond `most_bytes` the lanes that have been unused
    the longest are forgotten, and come back as new ones. Those that `is_needed` names stay, with their ancestors.
    """

    def __init__(self, is_needed: Callable[[Lane], bool], most_bytes: int = HISTORY_BYTES) -> None:
        self._is_needed = is_needed
        self._spare_bytes = most_bytes
        self._next_id = 0
        self._by_first_block: dict[int, Lane] = {}
        self._fingerprints: OrderedDict[Lane, array[int]] = OrderedDict()  # by last use, a lane before its parent

    def path(self, hashes: Sequence[Hashable], blocks: int, own: Lane | None = None) -> tuple[list[Lane], Lane | None]:
        """Returns the lanes of a sequence's first blocks, and the lane that took the unknown ones, if there were any.

        That is a new lane, or `own` if they continue it.
        """
        path, known = self._known_path(hashes, blocks)
        grown = None
        if known < blocks:
            if own is None or not path or path[-1] is not own or own.first + len(self._fingerprints[own]) != known:
                path.append(self._new_lane(path[-1] if path else None, known, hash(hashes[known])))
            grown = path[-1]
            self._fingerprints[grown].extend(map(hash, hashes[known:blocks]))
            self._spare_bytes -= _BYTES_A_BLOCK * (blocks - known)
        self._refresh(path)
        return path, grown

    def forget_oldest(self) -> None:
        for _ in range(_LOOKS_A_CALL):
            if self._spare_bytes >= 0 or not self._fingerprints:
                return
            lane = next(iter(self._fingerprints))
            if self._is_needed(lane):
                self._refresh(lane.path())
            else:
                fingerprints = self._fingerprints.pop(lane)
                del self._by_first_block[fingerprints[0]]
                self._spare_bytes += _BYTES_A_LANE + _BYTES_A_BLOCK * len(fingerprints)

    def _known_path(self, hashes: Sequence[Hashable], blocks: int) -> tuple[list[Lane], int]:
        path: list[Lane] = []
        known = 0
        while known < blocks and (lane := self._by_first_block.get(hash(hashes[known]))) is not None:
            path.append(lane)
            known = self._shared_end(lane, hashes, blocks)
        return path, known

    def _shared_end(self, lane: Lane, hashes: Sequence[Hashable], blocks: int) -> int:
        """Where a sequence that enters a lane leaves it. Once its hashes differ, all later ones do."""
        fingerprints, first = self._fingerprints[lane], lane.first
        end = min(first + len(fingerprints), blocks)
        if fingerprints[end - 1 - first] == hash(hashes[end - 1]):
            return end
        return bisect_left(range(end), True, first + 1, key=lambda at: fingerprints[at - first] != hash(hashes[at]))

    def _new_lane(self, parent: Lane | None, first: int, fingerprint: int) -> Lane:
        lane = self._by_first_block[fingerprint] = Lane(self._next_id, parent, first)
        self._fingerprints[lane] = array("q")
        self._next_id += 1
        self._spare_bytes -= _BYTES_A_LANE
        return lane

    def _refresh(self, path: list[Lane]) -> None:
        for lane in reversed(path):
            self._fingerprints.move_to_end(lane)
