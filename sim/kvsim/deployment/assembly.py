"""Makes the parts of one simulation, for an engine to put together."""

import functools
from typing import TypeVar

from kvsim.cache.clock import Clock
from kvsim.cache.groups.lanes import GroupLanes
from kvsim.cache.interface import PrefixCache
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.records import NEVER, Records
from kvsim.cache.tiers.chunk_pool import ChunkPool
from kvsim.cache.tiers.chunk_store import ChunkStore
from kvsim.cache.tiers.copies import Link
from kvsim.cache.tiers.prefetch import Loader
from kvsim.cache.tiers.tier import Tier
from kvsim.cache.tiers.tiered_cache import LinkedTier
from kvsim.cache.watch import Eviction, EvictionWatch, PromptWatch
from kvsim.config.conditions import NETWORK
from kvsim.costs.step import HostCost, StepCost
from kvsim.deployment.countdown import Countdown
from kvsim.deployment.deployment import Deployment
from kvsim.deployment.foresight import group_needs
from kvsim.deployment.network import new_network
from kvsim.deployment.replay_input import ReplayInput
from kvsim.deployment.tiers import TIERS, TierPlan, transfer_steps
from kvsim.fleet.dispatch import Dispatcher, ReplicaView
from kvsim.fleet.front_end import FrontEnd, Prefetcher
from kvsim.scheduling.log import RequestLog
from kvsim.scheduling.orders import Fcfs
from kvsim.scheduling.queue import RankedQueue, WaitingQueue
from kvsim.scheduling.transfer_timing import LinkTiming, StepTiming, TransferTiming
from kvsim.scheduling.vllm import VllmScheduler
from kvsim_policies.contract import Context, OfflinePolicy, Policy, hook
from kvsim_policies.no_cache import NoCache
from kvsim_policies.request import RequestFacts, RequestHooks, RequestListener, RequestLookup
from kvsim_policies.support.future import Future, Needs, Uses
from kvsim_policies.support.tier_policy import TierPolicy
from kvsim_traces.blocks import BlockedTrace
from kvsim_traces.trace import Column
from kvsim_traces.waits import agents_of

P = TypeVar("P", bound=Policy)


class Assembly:
    """Holds what all replicas of a simulation share: the clock, the records, and any shared tiers."""

    def __init__(self, replay: ReplayInput, deployment: Deployment) -> None:
        self.replay = replay
        self.deployment = deployment
        self.settings = deployment.settings
        self.clock = Clock()
        self.records = Records(len(replay.trace))
        self.routes = self.records
        """Where the router's choices are recorded."""
        self.network = new_network(self.settings, self.clock)
        self.first_replica = 0
        """The number in the whole fleet of its replica 0."""
        self.expected_order: list[int] | None = None
        """The order in which an offline policy is told that requests come, if not that of the trace."""
        self.resume_tokens: Column | None = None
        """With layer groups, where an offline policy is told that each request will resume."""
        self.evictions: list[Eviction] = []
        """Those of the blocks of the replay's watched request."""
        self.loaders: list[tuple[VllmScheduler, Loader]] = []
        """For each replica that could prefetch, its scheduler and what would load its blocks."""
        self._uses: dict[int, Uses] = {}  # by the blocks in a chunk
        self._shared_store: ChunkStore | None = None
        self._shared: dict[str, tuple[Tier, Link, Link]] = {}
        self._links: dict[str, list[Link]] = {name: [] for kind in TIERS for name in kind.link_names}

    def of_group(self, group: Deployment, first_replica: int) -> "Assembly":
        """Makes the assembly of one group of this fleet's replicas, and connects them to the network."""
        part = Assembly(self.replay, group)
        part.clock, part.records, part.log, part.network = self.clock, self.records, self.log, self.network
        part.expected_order, part.resume_tokens = self.expected_order, self.resume_tokens
        part.evictions, part.first_replica = self.evictions, first_replica
        for replica in range(group.settings.fleet_size):
            self.network.connect(first_replica + replica, group.settings.tp)
        return part

    @functools.cached_property
    def log(self) -> RequestLog:
        return RequestLog(self.records, self.host_cost)

    @functools.cached_property
    def countdown(self) -> Countdown | None:
        if self.settings.hints is None or self.settings.mode != "serving":
            return None
        return Countdown(self.replay, self.settings.hints, self.settings.seed, self.log.arrival_ns, self.clock)

    @functools.cached_property
    def step_cost(self) -> StepCost:
        return self.deployment.step_cost()

    @functools.cached_property
    def host_cost(self) -> HostCost:
        return self.deployment.host.cost(self.settings.model, self.settings.max_cudagraph_capture_size)

    @functools.cached_property
    def group_lanes(self) -> list[GroupLanes]:
        groups, numbered = self.deployment.memory.groups, self._numbered_groups()
        return [GroupLanes(self.replay.blocks, numbered.index(index), plan.kind) for index, plan in enumerate(groups)]

    def start(self, policy: P, capacity_blocks: int, replica: int | None, chunk_blocks: int = 1) -> RequestListener:
        """Readies a policy for one cache, which serves one replica or all. Returns what must hear of its requests.

        Where the cache keeps chunks of several blocks, those are the policy's blocks.
        """
        settings, groups = self.settings, self.deployment.memory.groups
        block_size = self.deployment.memory.block_size * chunk_blocks
        full_groups = sum(group.kind == "full" for group in groups)
        resume_blocks = sum(group.resume_blocks(block_size) for group in groups)
        policy.context = Context(capacity_blocks, block_size, settings.seed, settings.model, full_groups, resume_blocks)
        if isinstance(policy, OfflinePolicy):
            policy.future = self._future(replica, chunk_blocks)
        policy.start()
        listener = policy.future if isinstance(policy, OfflinePolicy) else RequestListener()
        if hook(policy, "on_arrival") or hook(policy, "on_admit"):
            listener = RequestHooks(listener, policy.on_arrival, policy.on_admit, self.replay.facts)
        if on_release := hook(policy, "on_release"):
            listener.lookup = self._request_lookup()
            if self.countdown:
                vars(policy).update(on_release=self.countdown.before(on_release))
        return listener

    def watch(self, tier: str, replica: int | None, chunk_blocks: int = 1) -> EvictionWatch:
        """What must hear of one cache's evictions."""
        if (request := self.replay.watched_request) is None:
            return EvictionWatch()
        number = None if replica is None else self.first_replica + replica
        return PromptWatch(self.replay.chunks(chunk_blocks), request, tier, number, self.evictions)

    def pool(self, policy: Policy, capacity_blocks: int, replica: int | None, tier: str = "gpu") -> BlockPool:
        pool = BlockPool(capacity_blocks, policy, self.clock, self.start(policy, capacity_blocks, replica))
        pool.watch = self.watch(tier, replica)
        return pool

    def gpu_pool(self, replica: int) -> BlockPool:
        return self.pool(self.settings.policy.new(), self.deployment.capacity_blocks, replica)

    def tiers(self, replica: int) -> list[LinkedTier]:
        """A replica's lower tiers. It has a link of its own to the first, even where the fleet shares them."""
        hit_tokens = {kind.name: self.records.column(f"{kind.name}_hit_tokens") for kind in TIERS}
        linked: list[LinkedTier] = []
        for plan in self.deployment.tiers:
            if self.settings.cpu_shared and plan.name in self._shared:
                tier, down, up = self._shared[plan.name]
                down, up = (down, up) if linked else self.new_links(plan, replica)
            else:
                tier = self._new_tier(plan, None if self.settings.cpu_shared else replica)
                down, up = self.new_links(plan, replica)
                self._shared[plan.name] = tier, down, up
            linked.append(LinkedTier(tier, down, up, hit_tokens[plan.name]))
        return linked

    def chunk_store(self, replica: int) -> ChunkStore:
        """A replica's CPU tier under vLLM's rules."""
        if self._shared_store is not None:
            return self._shared_store
        settings = self.settings
        for name in ["swaps", *(f"{kind.name}_hit_tokens" for kind in TIERS)]:
            self.records.column(name)  # results have these under either rules
        policy, chunks = settings.cpu_policy.new(), self.deployment.tiers[0].cache_blocks // settings.cpu_chunk_blocks
        owner = None if settings.cpu_shared else replica
        pool = ChunkPool(chunks, policy, self.clock, self.start(policy, chunks, owner, settings.cpu_chunk_blocks))
        pool.watch = self.watch("cpu", owner, settings.cpu_chunk_blocks)
        store = ChunkStore(pool, policy if isinstance(policy, TierPolicy) else None, settings.cpu_store_threshold)
        if settings.cpu_shared:
            self._shared_store = store
        return store

    def transfer_timing(self, store: ChunkStore, replica: int) -> TransferTiming:
        """What times one replica's copies to and from that tier."""
        down, up = self.new_links(self.deployment.tiers[0], replica)
        if (steps := transfer_steps(self.settings)) is None:
            return LinkTiming(store, down, up)
        return StepTiming(store, down, up, steps, round((self.settings.step_ms or 0) * 1e6))

    def new_links(self, plan: TierPlan, replica: int) -> tuple[Link, Link]:
        """The two directions of a link to a tier, which `traffic` will count."""
        links = plan.link(downwards=True), plan.link(downwards=False)
        if plan is self.deployment.tiers[0] and NETWORK.holds(self.settings):
            self.network.connect(number := self.first_replica + replica, self.settings.tp)
            links = self.network.to_shared_tier(number, *links, self.deployment.memory.block_bytes)
        for name, link in zip(plan.link_names, links, strict=True):
            self._links[name].append(link)
        return links

    def queue(self, cache: PrefixCache) -> WaitingQueue:
        """A replica's waiting requests, in the order of --scheduling-policy."""
        order = self.settings.scheduling_policy.new()
        if type(order) is Fcfs:
            return WaitingQueue()
        return RankedQueue(order.rank, int(order.window), self.replay.facts, cache, self.clock)

    def dispatcher(self, views: list[ReplicaView]) -> FrontEnd:
        settings, block_size = self.settings, self.deployment.memory.block_size
        dispatcher = Dispatcher(settings.router.new().route, views, self.replay.facts, block_size, self.routes)
        if settings.prefetch_s is None or not settings.prefetches:
            return FrontEnd(dispatcher)
        agents = agents_of(self.replay.trace).tolist()
        return Prefetcher(dispatcher, self.loaders, self._announced_pause_s, agents, settings.prefetch_s)

    def traffic(self, last_finish_ns: int | None) -> dict[str, float]:
        """The bytes that have crossed each kind of link, and in serving mode the share of the time that it was busy."""
        totals: dict[str, float] = {}
        for name, links in self._links.items() if self.deployment.tiers else ():
            totals[f"{name}_bytes"] = sum(link.moved_blocks for link in links) * self.deployment.memory.block_bytes
            if last_finish_ns is not None:
                span_ns = max(last_finish_ns, 1, *(link.free_at_ns for link in links))
                totals[f"{name}_link_use"] = sum(link.busy_ns for link in links) / (span_ns * max(len(links), 1))
        if last_finish_ns is not None and self.network.connections:
            totals["network_link_use"] = self.network.busiest_share(last_finish_ns)
        if self.settings.prefetches:
            totals["prefetched_tokens"] = sum(loader.loaded_tokens for _, loader in self.loaders)
        return totals

    def _announced_pause_s(self, ended: int) -> float | None:
        if self.countdown:
            self.countdown.update(ended)
        facts = self._facts_at_end
        pause_s: float | None = facts.value("resume_in_s", ended)
        return None if facts.value("is_last_turn", ended) else pause_s

    @property
    def _facts_at_end(self) -> RequestFacts:
        return self.countdown.facts if self.countdown else self.replay.facts

    def _request_lookup(self) -> RequestLookup:
        arrival_ns = self.log.arrival_ns if self.settings.mode == "serving" else None
        return RequestLookup(self.replay.blocks.requests, self._facts_at_end, self.replay.stop_reasons, arrival_ns)

    def _numbered_groups(self) -> list[int]:
        """The groups in the order of their lanes' ids. The first of full attention goes by the trace's own lanes."""
        groups = self.deployment.memory.groups
        return sorted(range(len(groups)), key=lambda index: groups[index].kind != "full")

    def _new_tier(self, plan: TierPlan, replica: int | None) -> Tier:
        policy = self.settings.cpu_policy.new() if plan.cache_blocks else NoCache()
        return Tier(self.pool(policy, plan.pool_blocks, replica, plan.name))

    def _future(self, replica: int | None, chunk_blocks: int) -> Future:
        serving = self.settings.mode == "serving"
        arrival_ns = self.records.column("arrival_ns", NEVER) if serving else [0] * self.records.requests
        # In a closed loop the order of arrivals, and so whose turn it is, depends on the simulation itself.
        is_unsure = serving and bool(self.replay.next_turns) and self.settings.fleet_size > 1
        knows_turns = self.deployment.routes_in_turn and not is_unsure
        share = (replica, self.settings.fleet_size) if replica is not None and knows_turns else (0, 1)
        gpu_chunks = -(-self.deployment.capacity_blocks // chunk_blocks)
        future = Future(self._expected_uses(chunk_blocks), gpu_chunks, arrival_ns, *share)
        future.may_go_elsewhere = is_unsure
        return future

    def _expected_uses(self, chunk_blocks: int) -> Uses:
        if self.expected_order is None and self.resume_tokens is None and chunk_blocks == 1:
            return self.replay.uses
        if chunk_blocks not in self._uses:
            chunks = self.replay.chunks(chunk_blocks)
            order = self.expected_order or range(len(chunks.requests))
            self._uses[chunk_blocks] = Uses(chunks, [chunks.requests[index] for index in order], self._needs(chunks))
        return self._uses[chunk_blocks]

    def _needs(self, blocks: BlockedTrace) -> list[Needs] | None:
        if self.resume_tokens is None:
            return None
        groups = self.deployment.memory.groups
        return [group_needs(groups[index], blocks.block_size, self.resume_tokens) for index in self._numbered_groups()]
