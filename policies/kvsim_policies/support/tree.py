"""A radix tree over lanes, for caches and histories whose nodes span several. Compiled."""

from __future__ import annotations

from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane, index_at, segment_end


class Node(Run):
    """The blocks of one edge. `lane` is that of its last block."""

    def __init__(self, path: list[Lane], lo: int, hi: int, born: int) -> None:
        super().__init__(path[index_at(path, hi - 1)], lo, hi, born)
        self.first_lane = path[index_at(path, lo)]  # its key among its siblings
        self.above: Node | None = None
        self.children: dict[Lane, Node] = {}

    def child_on(self, path: list[Lane], limit: int) -> Node | None:
        """The child that shares at least one of a path's first `limit` blocks."""
        return self.children.get(path[index_at(path, self.hi)]) if self.hi < limit else None

    def shared_end(self, path: list[Lane], limit: int) -> int:
        """Where a path that enters this node leaves it."""
        end = min(self.hi, limit)
        lane: Lane | None = self.lane
        while lane is not None:
            index = index_at(path, lane.first)
            if path[index] is lane:
                return segment_end(path, index, end)
            end = min(end, lane.first)
            lane = lane.parent
        return self.lo

    def descendants(self) -> list[Node]:
        """All nodes below this one, in preorder."""
        nodes, stack = [], list(self.children.values())[::-1]
        while stack:
            node = stack.pop()
            nodes.append(node)
            stack += list(node.children.values())[::-1]
        return nodes

    def adopt(self, child: Node) -> None:
        """A child with the key of an earlier one takes its place in the order."""
        child.above = self
        self.children[child.first_lane] = child

    def detach(self) -> None:
        if self.above is not None:
            del self.above.children[self.first_lane]
            self.above = None

    def split(self, upper: Node) -> None:
        """Hands its first blocks to a new node, and keeps the rest."""
        if self.above is not None:
            self.above.adopt(upper)
        self._lo = upper.hi
        lane = self.lane
        while lane.first > self.lo and lane.parent is not None:
            lane = lane.parent
        self.first_lane = lane
        upper.adopt(self)

    def merge_into(self, child: Node) -> None:
        """Hands all its blocks to its only child, and leaves the tree."""
        child._lo, child.first_lane = self.lo, self.first_lane
        if self.above is not None:
            self.above.adopt(child)
            self.above = None


def new_root() -> Node:
    return Node([Lane(-1, None, 0)], 0, 0, 0)
