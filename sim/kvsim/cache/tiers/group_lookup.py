"""Where layer groups can resume, if each takes its blocks from the GPU and the tiers below it. Compiled."""

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.groups.sparse import SparseGroup
from kvsim.cache.tiers.tier import Tier
from kvsim_traces.blocks import Lane


class GroupLookup:
    """Follows each group's blocks from the first that it needs: on the GPU, and then in one tier after another.

    `paths` has the lanes of each group, and `depth` is the number of tiers to ask. Asking changes nothing.
    """

    def __init__(self, groups: list[LayerGroup], tiers: list[Tier]) -> None:
        self.has_full_attention = not all(isinstance(group, SparseGroup) for group in groups)
        self._groups = groups
        self._tiers = tiers

    def ends(self, index: int, path: list[Lane], boundary: int) -> list[int]:
        """Where the blocks that one group needs to resume at a boundary end, on the GPU and then in each tier."""
        group = self._groups[index]
        first = group.needed_from(boundary * group.block_size) if isinstance(group, SparseGroup) else 0
        ends = [group.pool.cached_end(path, first, boundary)]
        for tier in self._tiers:
            ends.append(tier.look_up(path, ends[-1], boundary))
        return ends

    def full_match(self, paths: list[list[Lane]], most_blocks: int, depth: int) -> int:
        """The furthest boundary, up to a limit, at which full attention could resume."""
        for index, group in enumerate(self._groups):
            if not isinstance(group, SparseGroup):
                most_blocks = self.ends(index, paths[index], most_blocks)[depth]
        return most_blocks

    def resume_point(self, paths: list[list[Lane]], most_blocks: int, depth: int) -> int:
        """The furthest boundary, up to a limit, at which every window and every state could resume."""
        while most_blocks:
            boundary = most_blocks
            for index, group in enumerate(self._groups):
                if boundary and isinstance(group, SparseGroup):
                    boundary = self._candidate(group, paths[index], boundary, depth)
                    boundary = self.ends(index, paths[index], boundary)[depth]
            if boundary == most_blocks:
                break
            most_blocks = boundary
        return most_blocks

    def _candidate(self, group: SparseGroup, path: list[Lane], limit: int, depth: int) -> int:
        """The last boundary up to a limit that follows a cached block, or that needs none, as a chunk's start does."""
        first = group.needed_from(limit * group.block_size)
        boundary = first if group.needed_from(first * group.block_size) == first else 0
        boundary = max(boundary, group.pool.last_cached_end(path, limit))
        for tier in self._tiers[:depth]:
            boundary = max(boundary, tier.pool.last_cached_end(path, limit))
        return boundary
