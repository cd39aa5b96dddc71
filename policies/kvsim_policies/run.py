"""What a policy sees of the cache: runs of blocks, and the requests that release them. Compiled."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final

from mypy_extensions import i64

from kvsim_base.compiled import keep_docstring, keep_final
from kvsim_policies.request import RequestInfo, RequestLookup
from kvsim_traces.blocks import Lane


class Run:
    """Consecutive cached blocks of one prefix that share one history.

    A policy may write two fields:

        data          The policy's own. The two halves of a split run share the object.
        queue         Which of the policy's queues it waits in. For a candidate, use `pool.rerank`.

    The others belong to the cache, and are read-only:

        lo, hi        The position of its first block in its sequence, from 0, and one past that of its last.
        blocks        hi - lo.
        lane          The stretch of prefix that it lies on. `(lane, position)` names a block, even once evicted.
        kind          What its blocks hold: "full", "window" or "chunked" attention's KV, or a recurrent "state".
        hits          The requests that have reused it.
        born, tick    A counter's value when it was stored, and when it last went idle.
        time_s        The simulated time at which it last went idle.
        request       The index of the request that last released it.
        step          The engine step that last stored or reused it.
        deepest       The most blocks that a sequence through it has had.
        refs          The sequences that pin it now. It is idle at 0.
        key           What `rank` last returned for it.
        is_leaf       Whether no idle blocks continue it.
        is_candidate  Whether it may be evicted now.
        is_copy       Whether all its blocks were cached already when it was stored, as vLLM allows.
    """

    def __init__(self, lane: Lane, lo: int, hi: int, born: int) -> None:
        self.data: Any = None
        # Only caches write the fields below. Policies read them through the properties.
        self._lane = lane
        self._lo = lo
        self._hi = hi
        self._born = born
        self._tick: i64 = born
        self._hits = 0
        self._step = 0
        self._time_ns = 0
        self._request = 0
        self._deepest = hi
        self._is_copy = False
        self._refs: i64 = 0
        self._key = 0.0
        self._queue = 0
        self._slot: i64 = -1  # its place among the candidates
        self._is_newcomer = False  # whether the pool lists it among the runs that have lately become candidates
        self._may_overlap = False  # whether a later run of its lane may start inside it
        self._parent: Run | None = None  # while it is idle, the run before it in the sequence that released it
        self._idle_children: i64 = 0
        self._head: Run | None = None  # what was split off its front while it was pinned

    @property
    def queue(self) -> int:
        return self._queue

    @queue.setter
    def queue(self, queue: int) -> None:
        if self._slot >= 0 and queue != self._queue:
            raise AttributeError("a candidate's queue cannot be set; move it with pool.rerank(run, rank, queue)")
        self._queue = queue

    @property
    def lane(self) -> Lane:
        return self._lane

    @property
    def kind(self) -> str:
        return self._lane.kind

    @property
    def lo(self) -> int:
        return self._lo

    @property
    def hi(self) -> int:
        return self._hi

    @property
    def hits(self) -> int:
        return self._hits

    @property
    def born(self) -> int:
        return self._born

    @property
    def tick(self) -> int:
        return self._tick

    @property
    def time_ns(self) -> int:
        return self._time_ns

    @property
    def request(self) -> int:
        return self._request

    @property
    def step(self) -> int:
        return self._step

    @property
    def deepest(self) -> int:
        return self._deepest

    @property
    def refs(self) -> int:
        return self._refs

    @property
    def key(self) -> float:
        return self._key

    @property
    def is_copy(self) -> bool:
        return self._is_copy

    @property
    def blocks(self) -> int:
        return self._hi - self._lo

    @property
    def time_s(self) -> float:
        return self._time_ns / 1e9

    @property
    def is_leaf(self) -> bool:
        return self._idle_children == 0

    @property
    def is_candidate(self) -> bool:
        return self._slot >= 0

    def __repr__(self) -> str:
        return f"Run(lane={self.lane.id}, lo={self.lo}, hi={self.hi}, hits={self.hits}, refs={self.refs})"

    def inherit(self, other: Run) -> None:
        """Takes on the history of the run that this one is split from."""
        self.data = other.data
        self._born = other._born
        self._tick = other._tick
        self._hits = other._hits
        self._step = other._step
        self._time_ns = other._time_ns
        self._request = other._request
        self._deepest = other._deepest
        self._is_copy = other._is_copy
        self._refs = other._refs
        self._key = other._key
        self._queue = other._queue


class Candidates:
    """A live, read-only list of the runs that may be evicted. Sorting the cache's own list would break its heap."""

    def __init__(self, runs: list[Run]) -> None:
        self._runs = runs

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, index: Any) -> Any:
        return self._runs[index]

    def __iter__(self) -> Iterator[Run]:
        return iter(self._runs)

    def __add__(self, other: list[Run]) -> list[Run]:
        return self._runs + other

    def copy(self) -> list[Run]:
        return self._runs.copy()

    def index(self, run: Run) -> int:
        return self._runs.index(run)

    def count(self, run: Run) -> int:
        return self._runs.count(run)


class Release:
    """A request that lets go of its blocks, because it has finished or was preempted. Its fields are read-only.

    request        Its index in the trace.
    path           Its lanes, root first.
    blocks         Where its cached blocks end.
    prompt_tokens  The length of its prompt.
    output_tokens  The length of its answer so far.
    free_blocks    The cache's empty and idle blocks, without the request's own.
    info           The request as it was known on arrival, with its attributes.
    stop_reason    Why its answer ended, such as "tool_use". None if it is not finished, or the trace does not say.
    """

    def __init__(
        self,
        request: int,
        path: list[Lane],
        blocks: int,
        prompt_tokens: int,
        output_tokens: int,
        free_blocks: int,
        lookup: RequestLookup | None = None,
    ) -> None:
        self.request: Final = request
        self.path: Final = path
        self.blocks: Final = blocks
        self.prompt_tokens: Final = prompt_tokens
        self.output_tokens: Final = output_tokens
        self.free_blocks: Final = free_blocks
        self._lookup: Final = lookup

    @property
    def info(self) -> RequestInfo:
        assert self._lookup is not None, "only a simulation's releases know their request"
        return self._lookup.info(self.request)

    @property
    def stop_reason(self) -> str | None:
        return None if self._lookup is None else self._lookup.stop_reason(self.request, self.output_tokens)


keep_docstring(Run)
keep_docstring(Release)
keep_final(Release)
