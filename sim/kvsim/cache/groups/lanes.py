"""A layer group's own names for the blocks of a trace. Compiled."""

from kvsim_traces.blocks import BlockedTrace, Lane


class GroupLanes:
    """Gives each lane of a trace a twin, so that a block is found only by the group that cached it."""

    def __init__(self, trace: BlockedTrace, number: int, kind: str) -> None:
        self._kind = kind
        self._shared_offset = number * trace.lane_count
        self._private_offset = -number * len(trace.requests)
        self._twins: dict[Lane, Lane] = {}
        self._is_original = number == 0 and kind == "full"

    def path(self, lanes: list[Lane]) -> list[Lane]:
        if self._is_original:
            return lanes
        path: list[Lane] = []
        for lane in lanes:
            twin = self._twins.get(lane)
            if twin is None:
                offset = self._shared_offset if lane.id >= 0 else self._private_offset
                twin = self._twins[lane] = Lane(lane.id + offset, path[-1] if path else None, lane.first, self._kind)
            path.append(twin)
        return path
