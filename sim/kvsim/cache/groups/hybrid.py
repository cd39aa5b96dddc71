"""Several layer groups as one. Compiled."""

from typing import cast

from mypy_extensions import i64, mypyc_attr

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.groups.lanes import GroupLanes
from kvsim.cache.groups.sparse import SparseGroup
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import ENDLESS_TOKENS, Sequence
from kvsim_traces.blocks import Lane


@mypyc_attr(acyclic=True)
class HybridTable(BlockTable):
    """A table for each group. It holds no blocks of its own, and its `end` is the least of theirs."""

    def __init__(self, sequence: Sequence, path: list[Lane], parts: list[BlockTable]) -> None:
        super().__init__(sequence.request.index, path, sequence.prompt_tokens)
        self.parts = parts


class HybridGroup(LayerGroup):
    """Does everything group by group, in order. A hit ends where every one of them can resume."""

    def __init__(self, groups: list[LayerGroup], lanes: list[GroupLanes], chunk_tokens: i64) -> None:
        super().__init__(groups[0].pool, groups[0].block_size)
        self.count = len(groups)
        self.slides = True
        self._groups = groups
        self._lanes = lanes
        self._chunk_tokens = chunk_tokens  # the longest, in sequential mode
        self._full = [index for index, group in enumerate(groups) if not isinstance(group, SparseGroup)]
        self._sparse = [index for index, group in enumerate(groups) if isinstance(group, SparseGroup)]
        self._one_of_each_kind = list({type(groups[index]): index for index in self._sparse}.values())

    def new_table(self, sequence: Sequence, path: list[Lane]) -> BlockTable:
        groups, lanes = self._groups, self._lanes
        parts = [groups[index].new_table(sequence, lanes[index].path(path)) for index in range(self.count)]
        return HybridTable(sequence, path, parts)

    def members(self) -> list[LayerGroup]:
        return self._groups

    def paths(self, path: list[Lane]) -> list[list[Lane]]:
        """Each group's twin of a path."""
        return [lanes.path(path) for lanes in self._lanes]

    def peak_blocks(self, prefill_tokens: i64, final_tokens: i64) -> i64:
        return sum(group.peak_blocks(prefill_tokens, final_tokens) for group in self._groups)

    # Looking up.

    def resume_point(self, path: list[Lane], most_blocks: i64) -> i64:
        for index in self._full:
            most_blocks = self._groups[index].resume_point(self._lanes[index].path(path), most_blocks)
        return self._sparse_hit([lanes.path(path) for lanes in self._lanes], most_blocks) if most_blocks else 0

    def longest_hit(self, table: BlockTable, sequence: Sequence, most_blocks: i64) -> i64:
        """Also sets the junction: the end of a prefix that is known to be shared, but that could not be resumed."""
        groups, parts = self._groups, _parts(table)
        matched = most_blocks
        for index in self._full:
            matched = groups[index].longest_hit(parts[index], sequence, matched)
        hit = self._sparse_hit([part.path for part in parts], matched) if matched else 0
        sequence.junction_blocks = matched if matched > hit and self._full else 0
        for index in self._sparse:
            groups[index].count_idle_hits(parts[index], hit)
        if hit < matched or len(self._full) > 1:
            for index in self._full:
                groups[index].count_idle_hits(parts[index], hit)
        return hit

    def _sparse_hit(self, paths: list[list[Lane]], blocks: i64) -> i64:
        """Asks the groups in turn, until all in a row have agreed."""
        agreed: i64 = 0
        turn: i64 = 0
        while agreed < len(self._sparse) and blocks:
            index = self._sparse[turn % len(self._sparse)]
            end = self._groups[index].resume_point(paths[index], blocks)
            agreed = agreed + 1 if end == blocks else 1
            blocks = end
            turn += 1
        return blocks

    # Admitting.

    def start_step(self) -> None:
        for group in self._groups:
            group.start_step()

    def chunk_end(self, table: BlockTable, sequence: Sequence, start: i64, end: i64) -> i64:
        parts, earliest = _parts(table), end
        for index in self._one_of_each_kind:
            earliest = min(earliest, self._groups[index].chunk_end(parts[index], sequence, start, end))
        return earliest

    def blocks_to_admit(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        parts = _parts(table)
        return sum(self._groups[i].blocks_to_admit(parts[i], sequence, tokens) for i in range(self.count))

    def blocks_to_reserve(self, table: BlockTable, sequence: Sequence) -> i64:
        parts = _parts(table)
        return sum(self._groups[i].blocks_to_reserve(parts[i], sequence) for i in range(self.count))

    def least_blocks_to_admit(self, table: BlockTable, sequence: Sequence) -> i64:
        if sequence.junction_blocks and table.path[-1].id >= 0:  # a running answer may yet cache what it lacks
            return 0
        parts = _parts(table)
        return sum(self._groups[i].least_blocks_to_admit(parts[i], sequence) for i in range(self.count))

    def pin_hit(self, table: BlockTable, sequence: Sequence, most_blocks: i64) -> None:
        table.end = sequence.hit_blocks = self.longest_hit(table, sequence, most_blocks)
        parts = _parts(table)
        for index in range(self.count):
            self._groups[index].pin_hit(parts[index], sequence, table.end)

    # Running.

    def blocks_to_grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        parts = _parts(table)
        return sum(self._groups[i].blocks_to_grow(parts[i], sequence, tokens) for i in range(self.count))

    def grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        parts, end = _parts(table), self.blocks_for(tokens)
        for index in range(self.count):
            self._groups[index].grow(parts[index], sequence, tokens)
            end = min(end, parts[index].end)
        table.end = end
        sequence.slide_at_tokens = self.slide_at_tokens(table, sequence)

    def cache_blocks(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        parts = _parts(table)
        for index in range(self.count):
            self._groups[index].cache_blocks(parts[index], sequence, tokens)

    def slide_at_tokens(self, table: BlockTable, sequence: Sequence) -> i64:
        parts = _parts(table)
        tokens: i64 = ENDLESS_TOKENS
        for index in self._sparse:
            tokens = min(tokens, self._groups[index].slide_at_tokens(parts[index], sequence))
        return tokens

    def blocks_behind(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        parts = _parts(table)
        return sum(self._groups[index].blocks_behind(parts[index], sequence, tokens) for index in self._sparse)

    def slide(self, table: BlockTable, sequence: Sequence) -> None:
        parts = _parts(table)
        for index in self._sparse:
            self._groups[index].slide(parts[index], sequence)
        sequence.slide_at_tokens = self.slide_at_tokens(table, sequence)

    def begin_lone_step(self, table: BlockTable, sequence: Sequence, start: i64, end: i64) -> i64:
        """A prompt goes in chunks, and an answer up to wherever a block is next taken or let go."""
        self.start_step()
        if start >= sequence.slide_at_tokens:
            self.slide(table, sequence)
        if start < sequence.prompt_tokens:
            return self.chunk_end(table, sequence, start, min(start + self._chunk_tokens, sequence.prompt_tokens))
        return min(min(end, sequence.slide_at_tokens), (start // self.block_size + 1) * self.block_size)

    # Releasing.

    def prepare_release(self, table: BlockTable, sequence: Sequence) -> None:
        parts = _parts(table)
        for index in range(self.count):
            self._groups[index].prepare_release(parts[index], sequence)
        table.cached = parts[-1].cached
        table.output_tokens = sequence.tokens - sequence.prompt_tokens

    def let_go(self, table: BlockTable, sequence: Sequence) -> None:
        parts = _parts(table)
        for index in range(self.count):
            self._groups[index].let_go(parts[index], sequence)
        sequence.slide_at_tokens = ENDLESS_TOKENS


def _parts(table: BlockTable) -> list[BlockTable]:
    return cast(HybridTable, table).parts
