"""Turns id lists into lanes, the trace's record of who shares which prefix. Compiled.

A lane is the stretch of a prefix that one request was the first to bring. It has a parent lane and a start, but no
end: a child may leave it anywhere. Lanes are never cut where a later request branches, because such cuts would tell
an eviction policy who will return.
"""

from typing import Final, TypeAlias

from mypy_extensions import i64

from kvsim_base.interrupts import heed_ctrl_c

NO_LANE: Final = -1
Ids: TypeAlias = list[object] | bytes
"""A list of ids, or its text (see `reading/id_text.py`). Within one scope, all must have the same form."""
_COMMA: Final = 44  # it ends each id of a text
_STRIDE_BYTES: Final = 128


class LaneBuilder:
    """A trie of id lists. Walking it chains the ids: two are one block only if all before them agree too."""

    def __init__(self) -> None:
        self.parent: list[int] = []
        self.start: list[int] = []  # in ids
        self.ids: list[Ids] = []  # each lane's own, from its start on
        self.scope: list[int] = []  # numbered as they come
        self._scopes: dict[object, int] = {}
        self._children: dict[object, int] = {}  # an entry for each lane, in their order

    def add(self, ids: Ids, scope: object = None) -> int:
        """The lane of the last id. Lists in different scopes share nothing."""
        lane = NO_LANE
        position = 0
        while position < len(ids):
            first = _first_id(ids, position) if isinstance(ids, bytes) else ids[position]
            branch: object = (scope, first) if lane == NO_LANE else (lane, position, first)
            child = self._children.setdefault(branch, len(self.parent))
            if child == len(self.parent):
                self.parent.append(lane)
                self.start.append(ids.count(b",", 0, position) if isinstance(ids, bytes) else position)
                self.ids.append(ids[position:])
                self.scope.append(self._scopes.setdefault(scope, len(self._scopes)))
                return child
            lane = child
            position += _shared(self.ids[lane], ids, position)
        return lane

    def forget_ids(self, first_lane: int) -> None:
        """Frees the ids of the lanes from this one on, which no later list can share."""
        for lane in range(first_lane, len(self.ids)):
            self.ids[lane] = b""
            self._children.popitem()


def _shared(own: Ids, ids: Ids, offset: int) -> int:
    """How much of a lane's ids recurs in `ids` from `offset` on. The first is known to."""
    if isinstance(own, bytes):
        assert isinstance(ids, bytes)
        return _shared_bytes(own, ids, offset)
    assert isinstance(ids, list)
    most = min(len(own), len(ids) - offset)
    count = 1
    while count < most and own[count] == ids[offset + count]:
        count += 1
    return count


def _first_id(text: bytes, offset: i64) -> bytes:
    end = offset + 1
    while text[end] != _COMMA:
        end += 1
    return text[offset:end]


def _shared_bytes(own: bytes, text: bytes, offset: i64) -> int:
    """Compares in strides, then byte by byte, and steps back to the end of the last whole id."""
    most: i64 = min(len(own), len(text) - offset)
    if most > _STRIDE_BYTES and text.startswith(own, offset):
        return most
    count: i64 = 0
    while count + _STRIDE_BYTES <= most and text.startswith(own[count : count + _STRIDE_BYTES], offset + count):
        count += _STRIDE_BYTES
    while count < most and own[count] == text[offset + count]:
        count += 1
    while own[count - 1] != _COMMA:
        count -= 1
    return count


def renumber(
    parent: list[int], start: list[int], tips: list[int], lengths: list[int]
) -> tuple[list[int], list[int], list[int]]:
    """The (parent, start, tips) that building lanes in this order of requests would have given. In tokens."""
    new_parent: list[int] = []
    new_start: list[int] = []
    new_tips: list[int] = []
    # For each old lane, the (end, new lane) of each stretch that a request has claimed so far.
    claims: dict[int, list[tuple[int, int]]] = {}
    for request, tip in enumerate(tips):
        if request % 1024 == 0:
            heed_ctrl_c()
        fresh = len(new_parent)
        lane, end = tip, lengths[request]
        known_lane, known_end = NO_LANE, 0
        while lane != NO_LANE and known_lane == NO_LANE:
            if start[lane] < end:
                stretches = claims.setdefault(lane, [])
                for stretch_end, owner in stretches:
                    known_lane, known_end = owner, min(stretch_end, end)
                    if stretch_end >= end:
                        break
                if known_end < end:
                    stretches.append((end, fresh))
                end = start[lane]
            lane = parent[lane]
        if known_end < lengths[request]:
            new_parent.append(known_lane)
            new_start.append(known_end)
            known_lane = fresh
        new_tips.append(known_lane)
    return new_parent, new_start, new_tips
