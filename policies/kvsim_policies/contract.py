"""The contract between a cache and its eviction policy: the cache does all accounting, and a policy only chooses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from kvsim_policies.request import RequestInfo
from kvsim_policies.run import Release, Run
from kvsim_policies.support.future import Future


class PolicyError(RuntimeError):
    """A policy broke the contract."""

    def __init__(self, message: str, policy: "Policy | None" = None) -> None:
        super().__init__(message, policy)  # SimPy copies an exception from its arguments
        self.policy = policy

    def __str__(self) -> str:
        return str(self.args[0])


class ModelShape(Protocol):
    """What a policy may know of the model."""

    @property
    def hidden_size(self) -> int: ...
    @property
    def attention_layers(self) -> int: ...
    @property
    def mamba_layers(self) -> int: ...
    @property
    def mlp_layers(self) -> int: ...
    @property
    def mamba_state_size(self) -> int: ...
    def prefill_flops(self, tokens: int) -> int: ...


@dataclass(frozen=True)
class Context:
    """What stays fixed through a simulation."""

    capacity_blocks: int
    block_size: int
    seed: int
    model: ModelShape
    full_groups: int = 1
    """The layer groups of full attention. Each needs every block of a prefix."""
    resume_blocks: int = 0
    """The most blocks of windows, chunks and states that it takes besides to resume at the end of a prefix."""


class Evictor(Protocol):
    """The cache, as `Policy.reclaim` sees it."""

    @property
    def now_s(self) -> float:
        """The simulated time."""

    @property
    def candidates(self) -> Sequence[Run]:
        """The runs that may be evicted, in no order. It is read-only, and `evict` and `rerank` may change it."""

    def lowest(self, queue: int = 0) -> Run | None:
        """The candidate of the lowest rank in a queue."""

    def rerank(self, run: Run, rank: float, queue: int = 0) -> None:
        """Gives an idle run a new rank and queue."""

    def evict(self, run: Run, lo: int, hi: int) -> None:
        """Frees a candidate's blocks from `lo` up to `hi`. Under `leaves_only`, `hi` must be `run.hi`."""


class Policy:
    """Chooses which idle blocks leave the cache. Override what you need: most policies need `rank` alone.

    Each cache of each simulation gets its own copy. Constructor arguments become options: `my.py:Mine:weight=2`.
    """

    context: Context
    """Set before `start` is called."""

    leaves_only: bool = True
    """Only the ends of cached prefixes are candidates. If False every idle run is, and a hit ends at the first hole."""

    batches: bool | None = None
    """Freeing a then b blocks equals freeing a + b, whatever the time, so decode steps may evict in one go.

    None means yes, unless `reclaim` or `on_evict` is overridden.
    """

    queues: int = 1
    """How many queues the candidates are ranked in. A run waits in the one that `run.queue` names."""

    lifetime_s: float | None = None
    """The lowest candidate is freed once it has been idle this long, even if there is room."""

    caches: bool = True
    """False turns prefix caching off."""

    reads_hints: tuple[str, ...] | None = None
    """The hints that it goes by, so that a user is warned of a trace that has none of them. None leaves it open."""

    def start(self) -> None:
        """Called once, before the first request."""

    def rank(self, run: Run) -> float:
        """Called when a run goes idle. The lowest rank is evicted first, tail first; ties go by LRU."""
        return 0.0

    def cut(self, run: Run) -> int:
        """A position inside a run that is going idle, to rank its two sides apart. The head is offered again."""
        return run.lo

    def keep(self, run: Run) -> bool:
        """False frees a run as soon as it goes idle."""
        return True

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        """Frees exactly `blocks` blocks through `pool.evict`. Override it where ranks change while runs sit idle."""
        while blocks:
            blocks -= evict_tail(pool, first_candidate(pool, *range(self.queues)), blocks)

    def on_arrival(self, request: RequestInfo) -> None:
        """A request has joined the queue of a replica that this cache serves."""

    def on_admit(self, request: RequestInfo) -> None:
        """A request is admitted, or admitted again after a preemption. The calls of `on_hit` for it follow."""

    def on_store(self, run: Run) -> None:
        """New blocks were cached. They are pinned until their request ends."""

    def on_hit(self, run: Run) -> None:
        """A request reuses the run."""

    def on_release(self, release: Release) -> None:
        """A request is about to let go of its runs."""

    def on_split(self, head: Run, tail: Run) -> None:
        """A run was split. The old object is the tail; the head is new."""

    def on_evict(self, run: Run, lo: int, hi: int) -> None:
        """The run's blocks from `lo` up to `hi` are about to be freed."""


class OfflinePolicy(Policy):
    """A policy that is told the requests to come: a yardstick, which no engine could run."""

    future: Future


def first_candidate(pool: Evictor, *queues: int) -> Run:
    """The lowest candidate of the first of these queues that has one."""
    for queue in queues:
        if (run := pool.lowest(queue)) is not None:
            return run
    raise PolicyError("no candidate is left to evict")


def evict_tail(pool: Evictor, run: Run, most: int) -> int:
    """Frees up to `most` blocks from the end of a run, and returns how many."""
    blocks = min(most, run.hi - run.lo)
    pool.evict(run, run.hi - blocks, run.hi)
    return blocks


def hook(policy: Policy, name: str) -> Callable[..., Any] | None:
    """A policy's method, or None where it keeps the default, so that a cache need not call it."""
    method = getattr(policy, name)
    return None if getattr(method, "__func__", None) is getattr(Policy, name) else method
