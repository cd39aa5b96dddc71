"""vLLM's layer groups in one pool under LRU: full attention, sliding windows and Mamba states."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from oracle.engine import STOP, Engine
from oracle.pool import Pool

ROOT, EXTENDED = "root", "extended"


class DemotingPool(Pool):
    """Demoted blocks go before all other named ones, unless they are hit first."""

    def __init__(self, capacity):
        super().__init__(capacity)
        self.demoted = []

    def demote(self, name):
        for block in self.lookup([name]):
            if block.refs == 0:
                self.demoted = [other for other in self.demoted if other is not block] + [block]

    def pin(self, blocks):
        self.demoted = [block for block in self.demoted if block not in blocks]
        super().pin(blocks)

    def victim(self):
        return self.demoted.pop(0) if self.demoted else super().victim()


@dataclass
class Table:
    """What one group holds for a request since its last admission. A gap is None."""

    blocks: list = field(default_factory=list)
    considered: int = 0  # the blocks that have had their one chance of a name
    hit: object = None
    tip: object = None
    checkpoint: int = 0


class Full:
    reach = math.inf  # the blocks before a boundary that are needed to resume there

    def join(self, engine):
        self.engine, self.pool, self.size, self.tables = engine, engine.pool, engine.size, defaultdict(Table)
        self.interval = engine.config["prefix_cache_retention_interval"]

    def name_of(self, request, position):
        return self, request.names[position]

    def needed_to_resume(self, request, boundary):
        """The blocks, or None if one of them is missing."""
        names = [self.name_of(request, position) for position in range(max(boundary - self.reach, 0), boundary)]
        found = self.pool.lookup(names)
        return found if len(found) == len(names) else None

    def resume(self, request, boundary, found):
        self.pool.pin(found)
        self.tables[request] = Table([None] * (boundary - len(found)) + found, boundary, found and found[-1].name)

    def need(self, request, have, start, end):
        return max(self.engine.blocks(end) - have, 0)

    def need_for_prompt(self, request, have, start):
        return self.need(request, have, start, request.length)

    def take(self, request, start, end):
        blocks = self.tables[request].blocks
        new = self.pool.take(self.need(request, len(blocks), start, end))
        blocks += [None] * (self.engine.blocks(end) - len(blocks) - len(new)) + new

    def consider_names(self, request, tokens):
        table = self.tables[request]
        for position in range(table.considered, tokens // self.size):
            if self.is_kept(request, position):
                self.name(request, position)
        table.considered = max(table.considered, tokens // self.size)

    def is_kept(self, request, position):
        return True

    def name(self, request, position):
        table, name = self.tables[request], self.name_of(request, position)
        if table.blocks[position] and not table.blocks[position].name:
            self.pool.name([table.blocks[position]], [name])
            self.engine.named_in_plan.add(name)
            table.tip = name

    def left_behind(self, request, settled):
        return 0

    def release_below(self, request, end):
        blocks = self.tables[request].blocks
        for position in reversed(range(min(end, len(blocks)))):
            if blocks[position]:
                self.pool.release([blocks[position]])
                blocks[position] = None

    def release(self, request, settled):
        self.release_below(request, math.inf)
        del self.tables[request]


class Sparse(Full):
    def is_kept(self, request, position):
        if self.interval == "all":
            return True
        tokens = (request.prompt - 1, request.prompt, self.engine.junctions[request])
        return any(
            boundary in [count // self.size for count in tokens]
            or (self.interval and boundary * self.size % self.interval == 0)
            for boundary in range(position + 1, position + 1 + self.reach)
        )


class Window(Sparse):
    def __init__(self, window):
        self.window = window

    @property
    def reach(self):
        return self.engine.blocks(self.window - 1)

    def need_for_prompt(self, request, have, start):
        in_flight = self.engine.depth * self.engine.config["max_num_batched_tokens"]
        cap = self.engine.blocks(self.window - 1 + in_flight) + 1
        return max(min(self.engine.blocks(request.length), cap) - have, 0)

    def left_behind(self, request, settled):
        return (settled - self.window + 1) // self.size


class Mamba(Sparse):
    reach = 1

    def __init__(self):
        self.turns = {}

    def need(self, request, have, start, end):
        if self.engine.can_checkpoint(start, end) and (end >= prefill_end(request) or self.interval != 0):
            return 2
        return min(super().need(request, have, start, end), 1)

    def take(self, request, start, end):
        super().take(request, start, end)
        if self.need(request, 0, start, end) == 2:
            self.tables[request].checkpoint = (end - 1) // self.size * self.size

    def is_kept(self, request, position):
        end = (position + 1) * self.size
        if self.interval != "all" and end == self.tables[request].checkpoint == request.prompt:
            return end == self.engine.junctions[request] or (self.interval and end % self.interval == 0)
        return super().is_kept(request, position)

    def answer_state(self, request, settled):
        """The position of the last state that the answer completed, if that is held for the next turn."""
        position = settled // self.size - 1
        return position if position >= request.prompt // self.size and self.interval != "all" else None

    def left_behind(self, request, settled):
        held = self.answer_state(request, settled)
        return (settled - 1) // self.size if held is None else held

    def release(self, request, settled):
        if (held := self.answer_state(request, settled)) is not None:
            self.name(request, held)
        if request.length == request.final:
            self.follow_conversation(request)
        super().release(request, settled)

    def follow_conversation(self, request):
        turns, hit, tip = self.turns, self.tables[request].hit or None, self.tables[request].tip
        boundary = self.engine.junctions[request] // self.size
        junction = self.name_of(request, boundary - 1) if boundary else None
        turns.pop(junction, None)
        if tip in (None, hit, junction):
            return
        if turns.get(hit, EXTENDED) == EXTENDED:
            turns.pop(hit, None)
            turns[tip] = ROOT
        else:
            older, turns[hit], turns[tip] = turns[hit], EXTENDED, hit
            if turns.pop(older, ROOT) != ROOT:
                self.pool.demote(older)
        if len(turns) > self.engine.capacity + 1:
            self.turns = {name: value for name, value in turns.items() if self.pool.lookup([name])}


def prefill_end(request):
    return max(request.prompt, request.length - 1)


class EngineWithGroups(Engine):
    """The pool must hold the longest request in every group, as vLLM demands before it starts."""

    def __init__(self, rows, blocks, size, id_tokens, config, groups):
        super().__init__(rows, DemotingPool(blocks), size, id_tokens, config)
        self.groups, self.junctions = groups, {}
        self.mamba_groups = [group for group in groups if isinstance(group, Mamba)]
        for group in groups:
            group.join(self)

    def plan(self):
        self.named_in_plan = set()
        return super().plan()

    def lookup(self, request):
        """The boundary at which every group can resume, and the blocks with which each does."""
        boundaries = range((request.length - 1) // self.size + 1)

        def deepest(groups):
            return max(b for b in boundaries if all(g.needed_to_resume(request, b) is not None for g in groups))

        shared, hit = deepest([group for group in self.groups if type(group) is Full]), deepest(self.groups)
        self.junctions[request] = shared * self.size if shared > hit else 0
        return hit, [group.needed_to_resume(request, hit) for group in self.groups]

    def consider(self, request):
        have, found = self.lookup(request)
        start = have * self.size
        tokens = self.cut(request, start, request.length)
        if not tokens or (have and any(g.name_of(request, have - 1) in self.named_in_plan for g in self.mamba_groups)):
            return STOP
        needs = [sum(group.need(request, have, start, start + tokens) for group in self.groups)]
        if self.config["reserve_full_isl"]:
            needs.append(sum(group.need_for_prompt(request, have, start) for group in self.groups))
        if not self.has_room(max(needs) + sum(block.refs == 0 for blocks in found for block in blocks)):
            return STOP
        for group, blocks in zip(self.groups, found, strict=True):
            group.resume(request, have, blocks)
        return self.start_running(request, start, tokens)

    def can_checkpoint(self, start, end):
        return self.config["prefill_checkpoint"] and start % self.size == 0 and end - 1 >= start + self.size

    def cut(self, request, start, end):
        size, last, end = self.size, prefill_end(request), start + super().cut(request, start, end)
        if not self.mamba_groups or start >= last:
            return end - start
        is_direct = end >= last and self.can_checkpoint(start, last)
        limits = self.config["max_num_batched_tokens"], self.config["long_prefill_token_threshold"] or math.inf
        if end < last and (end // size * size > start or size <= min(limits)):
            end = end // size * size
        stops = [self.junctions[request]]
        if not is_direct:
            stops += [(request.length - 1) // size * size, self.blocks(start) * size]
        return max(min([end, *(stop for stop in stops if stop > start)]) - start, 0)

    def settled(self, request):
        return max(request.computed - request.flight, 0)

    def slide(self, request):
        for group in self.groups:
            group.release_below(request, group.left_behind(request, self.settled(request)))

    def need(self, request, start, tokens):
        return sum(g.need(request, len(g.tables[request].blocks), start, start + tokens) for g in self.groups)

    def take(self, request, tokens):
        for group in self.groups:
            group.take(request, request.computed, request.computed + tokens)

    def name(self, request, tokens):
        for group in self.groups:
            group.consider_names(request, tokens)

    def release(self, request):
        for group in self.groups:
            group.release(request, self.settled(request))
