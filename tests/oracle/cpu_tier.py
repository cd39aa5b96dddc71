"""vLLM's CPU tier under LRU, one chunk at a time. A chunk is one block here, and copies take `transfer_steps`."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

from oracle.engine import PASS, STOP, Engine


@dataclass(eq=False)
class Chunk:
    rank: tuple
    state: str = "writing"


@dataclass(eq=False)
class Transfer:
    request: object
    chunks: list
    last_batch: int
    blocks: list | None = None  # of a store: those that it reads on the GPU


class EngineWithCpuTier(Engine):
    columns = *Engine.columns, "cpu_hit_tokens"

    def __init__(self, rows, pool, size, id_tokens, config, cpu_chunks):
        super().__init__(rows, pool, size, id_tokens, config)
        self.room, self.chunks, self.numbers = cpu_chunks, {}, itertools.count()
        self.parked, self.under_way, self.unread = [], [], []
        self.batch, self.number_of, self.offered = 0, {}, Counter()
        self.noted, self.offerers = defaultdict(dict), defaultdict(set)
        self.tables, self.releasing, self.in_prefill = {}, [], set()
        for request in self.requests:
            request.cpu_hit_tokens = 0

    def has_work(self):
        return super().has_work() or self.unread

    def count(self):
        return super().count() + len(self.parked)

    def plan(self):
        self.pool.taken.clear()
        return super().plan()

    def may_preempt(self, victim):
        return not victim.flight

    def candidates(self):
        return self.parked + self.waiting

    def consider(self, request):
        if any(transfer.request is request for transfer in self.unread):
            return PASS
        if request in self.parked:
            return self.resume(request)
        self.offered[request] = 0
        found = self.pool.lookup(request.names[: (request.length - 1) // self.size])
        names = list(itertools.takewhile(self.chunks.get, request.names[len(found) : request.length // self.size]))
        if any(self.chunks[name].state != "idle" for name in names):
            return PASS
        return self.load(request, found, names) if names else super().consider(request)

    def load(self, request, found, names):
        idle = sum(block.refs == 0 for block in found)
        others = self.parked + [other for other in self.running if other in self.in_prefill]
        promised = sum(self.blocks(other.length) - len(other.table) for other in others)
        whole = self.blocks(request.length) - len(found) if self.config["reserve_full_isl"] else 0
        if not self.has_room(max(whole, len(names) + promised) + idle):
            return STOP
        self.pool.pin(found)
        request.table = found + self.pool.take(len(names))
        request.computed, self.offered[request] = len(request.table) * self.size, len(request.table)
        if request.hit_tokens is None:
            request.hit_tokens, request.cpu_hit_tokens = request.computed, len(names) * self.size
        for position, name in enumerate(names, len(found)):
            self.chunks[name].state = "reading"
            self.note(request, position, name)
        self.begin(Transfer(request, names, self.batch + self.config["transfer_steps"]))
        self.waiting.remove(request)
        self.parked.append(request)
        return PASS

    def resume(self, request):
        self.name(request, len(request.table) * self.size)
        start = request.computed = min(request.computed, request.length - 1)
        tokens = self.cut(request, start, request.length)
        goal = request.length if self.config["reserve_full_isl"] else start + tokens
        if not self.has_room(self.blocks(goal) - len(request.table)):
            return STOP
        self.parked.remove(request)
        self.waiting.append(request)
        return self.start_running(request, start, tokens)

    def grant(self, request, tokens):
        super().grant(request, tokens)
        (self.in_prefill.add if request.computed + tokens < request.length else self.in_prefill.discard)(request)

    def note(self, request, position, name):
        number = self.number_of[request] = self.number_of.get(request) or next(self.numbers) + 1
        if position not in self.noted[request] and name in self.chunks:
            self.chunks[name].rank = max(self.chunks[name].rank, (number, -position))
        self.noted[request][position] = name

    def offer(self, request, tokens, table):
        end = (min(tokens, request.prompt) if self.config["cpu_prompts_only"] else tokens) // self.size
        offer = {position: request.names[position] for position in range(self.offered[request], end)}
        self.offered[request] = max(self.offered[request], end)
        missing = []
        for position, name in offer.items():
            self.offerers[name].add(request)
            if name not in self.chunks and len(self.offerers[name]) >= self.config["cpu_store_threshold"]:
                missing.append(position)
            if position in missing or (name in self.chunks and self.chunks[name].state != "writing"):
                self.note(request, position, name)
        evictable = [
            name for name, chunk in self.chunks.items() if chunk.state == "idle" and name not in offer.values()
        ]
        empty = self.room - len(self.chunks)
        if len(missing) > empty + len(evictable):
            self.offered[request], missing = missing[empty + len(evictable)], missing[: empty + len(evictable)]
        for name in sorted(evictable, key=lambda name: self.chunks[name].rank)[: max(len(missing) - empty, 0)]:
            del self.chunks[name]
        self.chunks |= {offer[position]: Chunk((self.number_of[request], -position)) for position in missing}
        if missing:
            last_batch = self.batch + 1 + self.config["transfer_steps"]
            blocks = [table[position] for position in missing if position < len(table)]
            self.begin(Transfer(request, [offer[position] for position in missing], last_batch, blocks))

    def begin(self, transfer):
        self.under_way.append(transfer)
        self.unread.append(transfer)

    def launch(self, grants):
        older = [transfer for transfer in self.under_way if transfer.blocks is not None]
        for request, tokens in grants.items():
            self.offer(request, min(request.computed + tokens, request.length), request.table)
        finished = sorted(self.finished, key=self.requests.index)
        for request in finished:
            self.offer(request, min(request.computed, max(request.prompt, request.length - 1)), self.tables[request])
        for request in finished:
            for _, name in sorted(self.noted[request].items(), reverse=True):
                if name in self.chunks:
                    self.chunks[name].rank = next(self.numbers) + 1, 0
        ending = [t for t in self.under_way if t.last_batch <= self.batch or (t.blocks and self.is_flushed(t))]
        self.under_way = [transfer for transfer in self.under_way if transfer not in ending]
        self.batch += 1
        batch = super().launch(grants, any(t in older or t.blocks is None for t in self.under_way))
        if grants:
            self.latest_step = batch
        return batch, ending

    def is_flushed(self, store):
        is_overwritten = store.request.finish_ms >= 0 and any(block in self.pool.taken for block in store.blocks)
        return store.request in self.preempted or is_overwritten

    def read(self, launched):
        batch, ending = launched
        while self.releasing and self.releasing[0][0] is batch:
            super().release(self.releasing.pop(0)[1])
        super().read(batch)
        for transfer in ending:
            self.unread.remove(transfer)
            for name in transfer.chunks:
                self.chunks[name].state = "idle"

    def release(self, request):
        self.tables[request] = request.table
        if request.flight:
            self.releasing.append((self.latest_step, request))
        else:
            super().release(request)
