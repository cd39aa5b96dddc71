"""Recurrent layers, such as Mamba's and gated delta nets. Compiled."""

from typing import cast

from mypy_extensions import i64, mypyc_attr

from kvsim.cache.groups.conversations import Conversations, state_name
from kvsim.cache.groups.sparse import KEEP_ALL, SparseGroup, SparseTable
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import ENDLESS_TOKENS, Sequence
from kvsim_traces.blocks import Lane


class StateRules:
    """What the kernels and the scheduler allow."""

    def __init__(self, checkpoints: bool, splits_blocks: bool, draft_tokens: i64, lookahead_tokens: i64) -> None:
        self.checkpoints = checkpoints  # the kernels can save one state in the middle of a chunk
        self.splits_blocks = splits_blocks  # a block is longer than any chunk may be
        self.draft_tokens = draft_tokens  # a running sequence holds a block for the state after each
        self.lookahead_tokens = lookahead_tokens  # a drafter's, which need no state


@mypyc_attr(acyclic=True)
class StateTable(SparseTable):
    def __init__(self, request: int, path: list[Lane], prompt_tokens: int) -> None:
        super().__init__(request, path, prompt_tokens)
        self.uncached: list[int] = []  # the positions of its uncached blocks, in order
        self.draft_blocks: i64 = 0  # uncached too, and at no position
        self.checkpoint_blocks: i64 = 0  # where its latest checkpoint is
        self.tip_blocks: i64 = 0  # where the deepest state that it has cached ends


class RecurrentState(SparseGroup):
    """Block j holds the state after j + 1 blocks of tokens. One exists only where a chunk ended, or at a checkpoint."""

    def __init__(self, pool: BlockPool, block_size: i64, interval_blocks: i64, rules: StateRules) -> None:
        super().__init__(pool, block_size, interval_blocks)
        self._rules = rules
        self._conversations = Conversations(pool)
        self._fresh: set[int] = set()  # the states that the step being planned has yet to compute

    def needed_from(self, tokens: i64) -> i64:
        return max(tokens - 1, 0) // self.block_size

    def new_table(self, sequence: Sequence, path: list[Lane]) -> BlockTable:
        return StateTable(sequence.request.index, path, sequence.prompt_tokens)

    def peak_blocks(self, prefill_tokens: i64, final_tokens: i64) -> i64:
        """With one step in flight. More steps would like more, and the sequence is preempted if that is lacking."""
        return min(self.blocks_for(final_tokens), 3 if self._rules.checkpoints else 2) + self._rules.draft_tokens

    def resume_point(self, path: list[Lane], most_blocks: i64) -> i64:
        return self.pool.last_cached_end(path, most_blocks)

    # Where chunks end.

    def start_step(self) -> None:
        if self._fresh:
            self._fresh.clear()

    def chunk_end(self, table: BlockTable, sequence: Sequence, start: i64, end: i64) -> i64:
        size, prefill_end = self.block_size, _prefill_end(sequence)
        if table.end == 0 and self._fresh and state_name(table.path, start // size) in self._fresh:
            return start
        if start >= prefill_end:
            return end
        is_direct = end >= prefill_end and self._can_checkpoint(start, prefill_end)
        if end < prefill_end and (end // size * size > start or not self._rules.splits_blocks):
            end = max(end // size * size, start)
        end = _stop_at(sequence.junction_blocks * size, start, end)
        if is_direct:
            return end
        end = _stop_at((sequence.tokens - 1) // size * size, start, end)
        return _stop_at(self.blocks_for(start) * size, start, end)

    def _can_checkpoint(self, start: i64, end: i64) -> bool:
        size = self.block_size
        return self._rules.checkpoints and start % size == 0 and (end - 1) // size * size > start

    # Taking blocks.

    def blocks_to_admit(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        hit, end = sequence.hit_blocks, tokens - self._rules.lookahead_tokens
        return self._new_blocks(sequence, hit, hit * self.block_size, end) + self._rules.draft_tokens + table.idle_hits

    def blocks_to_reserve(self, table: BlockTable, sequence: Sequence) -> i64:
        return self.blocks_to_admit(table, sequence, sequence.tokens + self._rules.lookahead_tokens)

    def least_blocks_to_admit(self, table: BlockTable, sequence: Sequence) -> i64:
        return 1

    def blocks_to_grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        blocks = self._new_blocks(sequence, table.end, sequence.computed_tokens, tokens - self._rules.lookahead_tokens)
        return blocks + self._rules.draft_tokens - _states(table).draft_blocks if blocks else 0

    def grow(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        if blocks := self.blocks_to_grow(table, sequence, tokens):
            own, end = _states(table), self.blocks_for(tokens - self._rules.lookahead_tokens)
            self.take(own, blocks)
            blocks -= self._rules.draft_tokens - own.draft_blocks
            own.draft_blocks = self._rules.draft_tokens
            for position in range(end - blocks, end):
                own.uncached.append(position)
            table.end = end
            if blocks == 2:
                own.checkpoint_blocks = end - 1

    def _new_blocks(self, sequence: Sequence, have_blocks: i64, start: i64, end: i64) -> i64:
        """A chunk of a prefill needs its last state, and perhaps a checkpoint in the block before that."""
        blocks, prefill_end = max(self.blocks_for(end) - have_blocks, 0), _prefill_end(sequence)
        if start >= prefill_end:
            return blocks
        has_checkpoint = self._can_checkpoint(start, end) and (end >= prefill_end or self.interval_blocks != 0)
        return min(blocks, 2 if has_checkpoint else 1)

    # Caching states, and letting go of them.

    def cache_blocks(self, table: BlockTable, sequence: Sequence, tokens: i64) -> None:
        own = _states(table)
        before = len(own.stretches)
        self._cache_kept(own, sequence, tokens // self.block_size)
        for index in range(before, len(own.stretches)):
            self._fresh.add(state_name(own.path, own.stretches[index].end))

    def slide_at_tokens(self, table: BlockTable, sequence: Sequence) -> i64:
        own = _states(table)
        first: i64 = own.stretches[0].lo if own.stretches else ENDLESS_TOKENS
        if own.uncached:
            first = min(first, own.uncached[0])
        return (first + 2) * self.block_size if self._is_held(sequence, first) else (first + 1) * self.block_size + 1

    def blocks_behind(self, table: BlockTable, sequence: Sequence, tokens: i64) -> i64:
        own, lo = _states(table), self._keeps_from(sequence, tokens)
        return sum(stretch.lo < lo for stretch in own.stretches) + sum(position < lo for position in own.uncached)

    def slide(self, table: BlockTable, sequence: Sequence) -> None:
        own, lo = _states(table), self._keeps_from(sequence, sequence.settled_tokens)
        self._cache_kept(own, sequence, lo)
        for index in range(len(own.stretches) - 1, -1, -1):
            if own.stretches[index].lo < lo:
                self.pool.unpin(own.stretches.pop(index), True)
        while own.uncached and own.uncached[0] < lo:
            own.uncached.pop(0)
            self.give_back(own, 1)

    def prepare_release(self, table: BlockTable, sequence: Sequence) -> None:
        own = _states(table)
        self._cache_kept(own, sequence, sequence.cacheable_tokens // self.block_size)
        last_full = sequence.settled_tokens // self.block_size - 1
        if self._is_held(sequence, last_full) and last_full in own.uncached:
            own.uncached.remove(last_full)
            self._cache_state(own, last_full)

    def let_go(self, table: BlockTable, sequence: Sequence) -> None:
        if sequence.has_answered():
            tip_blocks = _states(table).tip_blocks
            self._conversations.finish_turn(table.path, sequence.hit_blocks, tip_blocks, sequence.junction_blocks)
        super().let_go(table, sequence)

    def _is_held(self, sequence: Sequence, position: i64) -> bool:
        """A state that the answer completed is held until the next is complete, for the next turn to resume from."""
        return position >= sequence.prompt_tokens // self.block_size and self.interval_blocks != KEEP_ALL

    def _keeps_from(self, sequence: Sequence, tokens: i64) -> i64:
        last_full = tokens // self.block_size - 1
        return last_full if self._is_held(sequence, last_full) else self.needed_from(tokens)

    def _is_kept(self, table: StateTable, sequence: Sequence, boundary: i64) -> bool:
        if boundary == table.checkpoint_blocks and boundary * self.block_size == sequence.prompt_tokens:
            # After a preemption vLLM does not know a checkpoint for the prompt's end.
            interval = 1 if self.interval_blocks == KEEP_ALL else self.interval_blocks
            return boundary == sequence.junction_blocks or (interval > 0 and boundary % interval == 0)
        return self.next_kept_boundary(sequence, boundary - 1) == boundary

    def _cache_kept(self, table: StateTable, sequence: Sequence, hi: i64) -> None:
        index: i64 = 0
        while index < len(table.uncached) and (position := table.uncached[index]) < hi:
            if position >= table.cached and self._is_kept(table, sequence, position + 1):
                self._cache_state(table, table.uncached.pop(index))
            else:
                index += 1
        table.cached = max(table.cached, hi)

    def _cache_state(self, table: StateTable, position: i64) -> None:
        self.cache_stretch(table, position, position + 1)
        if position < table.tip_blocks:
            table.stretches.sort(key=lambda stretch: stretch.lo)
        table.tip_blocks = max(table.tip_blocks, position + 1)


def _states(table: BlockTable) -> StateTable:
    return cast(StateTable, table)


def _prefill_end(sequence: Sequence) -> i64:
    """After a preemption the answer so far is computed again, all but its last token."""
    return max(sequence.prompt_tokens, sequence.tokens - 1)


def _stop_at(stop: i64, start: i64, end: i64) -> i64:
    return stop if start < stop < end else end
