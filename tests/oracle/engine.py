"""vLLM's scheduler at a fixed step time, with async scheduling. `config` holds kvsim's settings by name."""

import math
from dataclasses import dataclass, field

from oracle.pool import Pool, block_names

PASS, STOP, ADMITTED = "pass", "stop", "admitted"


@dataclass(eq=False)
class Request:
    row: dict
    names: list
    length: int
    computed: int = 0
    owed: int = 0  # tokens that batches in flight will bring
    flight: int = 0  # tokens granted in those batches
    nameable: int = 0
    table: list = field(default_factory=list)
    hit_tokens: int | None = None
    first_token_ms: int = -1
    finish_ms: int = -1
    preemptions: int = 0

    @property
    def prompt(self):
        return self.row["input_length"]

    @property
    def final(self):
        return self.prompt + self.row["output_length"]


class Engine:
    columns = "hit_tokens", "first_token_ms", "finish_ms", "preemptions"

    def __init__(self, rows, pool, size, id_tokens, config):
        self.pool, self.size, self.config, self.capacity = pool, size, config, len(pool.queue)
        self.depth = config.get("async_scheduling_depth", 2) if config["async_scheduling"] else 1
        self.requests = [Request(r, block_names(i, r, size, id_tokens), r["input_length"]) for i, r in enumerate(rows)]
        self.waiting, self.running, self.finished = [], [], []
        self.start = self.now = self.busy_until = rows[0]["timestamp"]

    def run(self):
        future, batches = [request for request in self.requests if self.can_fit(request)], []
        while future or batches or self.has_work():
            if not batches and not self.has_work():
                self.now = max(self.now, future[0].row["timestamp"])
            while future and future[0].row["timestamp"] <= self.now:
                self.waiting.append(future.pop(0))
            if self.has_work():
                batches.append(self.launch(self.plan()))
                if len(batches) < self.depth and self.has_work():
                    continue
            self.read(batches.pop(0))
        return {key: [getattr(request, key) or 0 for request in self.requests] for key in self.columns}

    def can_fit(self, request):
        return self.blocks(request.final - 1) <= self.capacity

    def blocks(self, tokens):
        return math.ceil(tokens / self.size)

    def has_work(self):
        return self.count() or self.finished

    def count(self):
        return len(self.waiting) + len(self.running)

    def budget(self):
        return self.config["max_num_batched_tokens"] - sum(self.grants.values())

    def plan(self):
        self.cap = (self.count() > 1 and self.config["long_prefill_token_threshold"]) or math.inf
        self.grants, self.preempted = {}, []
        self.serve_running()
        if not self.preempted:
            self.admit()
        return self.grants

    def serve_running(self):
        for request in list(self.running):
            ends = not self.config.get("stop_tokens", True) and request.length + request.owed >= request.final
            tokens = self.cut(request, request.computed, request.length + request.owed)
            if ends or not tokens or request not in self.running:
                continue
            self.slide(request)
            while request in self.running and self.need(request, request.computed, tokens) > len(self.pool.queue):
                if not self.may_preempt(self.running[-1]):
                    return
                self.preempt(self.running[-1])
            if request in self.running:
                self.grant(request, tokens)

    def admit(self):
        for request in self.candidates():
            if not self.budget() or len(self.running) == self.config["max_num_seqs"]:
                return
            if not request.flight and self.consider(request) == STOP:
                return

    def candidates(self):
        return list(self.waiting)

    def consider(self, request):
        found = self.pool.lookup(request.names[: (request.length - 1) // self.size])
        hit = len(found) * self.size
        tokens = self.cut(request, hit, request.length)
        goal = request.length if self.config["reserve_full_isl"] else hit + tokens
        if not self.has_room(self.blocks(goal) - len(found) + sum(block.refs == 0 for block in found)):
            return STOP
        self.pool.pin(found)
        request.table = found
        return self.start_running(request, hit, tokens)

    def start_running(self, request, hit, tokens):
        request.computed = hit
        if request.hit_tokens is None:
            request.hit_tokens = hit
        self.waiting.remove(request)
        self.running.append(request)
        self.grant(request, tokens)
        return ADMITTED

    def has_room(self, blocks):
        margin = int(self.config["watermark"] * (self.capacity + 1)) if self.running else 0
        return blocks + margin <= len(self.pool.queue)

    def cut(self, request, start, end):
        return min(end - start, self.budget(), self.cap)

    def slide(self, request):
        """Full attention leaves no block behind."""

    def need(self, request, start, tokens):
        return self.blocks(start + tokens) - len(request.table)

    def grant(self, request, tokens):
        self.take(request, tokens)
        self.name(request, min(request.computed + tokens, request.length))
        self.grants[request] = tokens

    def take(self, request, tokens):
        request.table += self.pool.take(max(self.need(request, request.computed, tokens), 0))

    def name(self, request, tokens):
        # kvsim names an answer's blocks at its release. That changes only their birth and step, which LRU never reads.
        request.nameable = tokens
        known = tokens if type(self.pool) is Pool else min(tokens, request.prompt)
        self.pool.name(request.table, request.names[: known // self.size])

    def may_preempt(self, victim):
        return True

    def preempt(self, victim):
        self.running.remove(victim)
        self.release(victim)
        victim.computed = victim.owed = 0
        victim.preemptions += 1
        self.preempted.append(victim)
        self.waiting.insert(0, victim)

    def release(self, request):
        self.pool.name(request.table, request.names[: request.nameable // self.size])
        self.pool.release(request.table)
        request.table = []

    def launch(self, grants, takes_time=False):
        entries = []
        for request, tokens in grants.items():
            request.computed += tokens
            request.flight += tokens
            samples = request.computed >= request.length + request.owed
            request.owed += samples
            entries.append((request, tokens, samples))
        self.finished = []
        self.pool.step += bool(grants)
        self.busy_until = max(self.now, self.busy_until) + (self.config["step_ms"] if grants or takes_time else 0)
        return self.busy_until, entries

    def read(self, batch):
        end, entries = batch
        self.now = max(self.now, end)
        for request, tokens, samples in entries:
            request.flight -= tokens
            if not samples or request.length == request.final:
                continue
            request.length += 1
            if request in self.running:
                request.owed -= 1
                self.name(request, request.computed - request.flight)
            if request.length == request.prompt + 1:
                request.first_token_ms = self.now - self.start
            if request.length == request.final:
                self.finish(request)

    def finish(self, request):
        request.finish_ms = self.now - self.start
        self.finished.append(request)
        if request in self.running:
            self.running.remove(request)
            self.release(request)
        else:
            self.waiting.remove(request)
