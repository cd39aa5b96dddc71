"""A policy and a router as a user of the first release could have written them. Do not adapt them to later code."""

import kvsim


class EveryHook(kvsim.Policy):
    """Lets every hook and every documented field move its ranks, so that a baseline notices if one changes."""

    leaves_only = True
    batches = False
    queues = 2
    lifetime_s = 90.0
    caches = True

    def __init__(self, weight: float = 1.0):
        self.weight = weight

    def start(self):
        context, model = self.context, self.context.model
        self.events = context.capacity_blocks + context.block_size + context.seed + model.prefill_flops(3) % 101
        self.events += model.hidden_size + model.attention_layers + model.mamba_layers + model.mlp_layers
        self.events += model.mamba_state_size
        self.hits_by_lane = {}

    def rank(self, run: kvsim.Run):
        counts = run.lo + run.hi + run.blocks + run.born + run.tick + run.step + run.request + run.deepest + run.refs
        flags = run.is_copy + run.is_leaf + run.is_candidate + run.queue + (run.data or 0)
        history = self.weight * run.hits + self.hits_by_lane.get(run.lane, 0) + run.time_s + run.time_ns % 7
        return history + (counts + flags + self.events) % 97

    def cut(self, run):
        return 8 if run.lo < 8 < run.hi else run.lo

    def keep(self, run):
        return run.request % 11 != 10

    def reclaim(self, pool: kvsim.Evictor, blocks):
        self.events += len(pool.candidates) + int(pool.now_s)
        if run := pool.lowest(0):
            pool.rerank(run, run.key + 1, queue=1)
        while blocks:
            run = pool.lowest(1) or pool.lowest()
            count = min(blocks, run.blocks)
            pool.evict(run, run.hi - count, run.hi)
            blocks -= count

    def on_store(self, run):
        run.data, run.queue = self.events % 5, run.lo % 2

    def on_hit(self, run):
        self.hits_by_lane[run.lane] = self.hits_by_lane.get(run.lane, 0) + 1

    def on_release(self, release: kvsim.Release):
        self.events += release.request + len(release.path) + release.blocks + release.free_blocks
        self.events += release.prompt_tokens + release.output_tokens

    def on_split(self, head, tail):
        self.events += head.blocks + 2 * tail.blocks

    def on_evict(self, run, lo, hi):
        self.events += hi - lo


class EveryField(kvsim.Router):
    def __init__(self, tokens: int = 64):
        self.tokens = tokens
        self.homes = {}

    def route(self, request: kvsim.Arrival, replicas: list[kvsim.ReplicaView]):
        turn = request.index + request.prompt_tokens + (request.conversation or 0) + int(request.time_s)
        home = self.homes.setdefault(request.prefix(self.tokens), turn % len(replicas))

        def cost(index):
            replica = replicas[index]
            return 900 * replica.load + 200 * replica.routed - replica.cached_tokens(request) - 300 * (index == home)

        return min(range(len(replicas)), key=cost)
