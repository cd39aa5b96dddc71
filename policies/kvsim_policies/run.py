"""The Run and the Release: what a policy sees of the cache. Compiled."""

from __future__ import annotations

from typing import Any

from kvsim_traces.blocks import Lane


class Run:
    """Consecutive cached blocks of one prefix that share one history. A policy writes only `data` and `queue`."""

    def __init__(self, lane: Lane, lo: int, hi: int, born: int) -> None:
        self.lane = lane  # with a position, names a block; usable as a dict key
        self.lo = lo  # the first block's position in its sequence, from 0
        self.hi = hi  # one past the last block's
        self.born = born  # a counter's value when the blocks were stored
        self.tick = born  # the same counter's when they last went idle
        self.hits = 0  # requests that have reused them
        self.step = 0  # the engine step that last stored or reused them
        self.time_ns = 0  # the simulated time at which they last went idle
        self.request = 0  # the request that last released them
        self.deepest = hi  # the most blocks that a sequence through them has had
        self.is_copy = False  # all of them were cached already when these were stored, as vLLM allows
        self.refs = 0  # sequences that pin them now
        self.key = 0.0  # what `rank` returned
        self.queue = 0  # which of the policy's queues it waits in; set it only while the run is no candidate
        self.data: Any = None  # the policy's own; the two halves of a split run share it

        # The cache's bookkeeping.
        self.slot = -1  # place in the heap of candidates
        self.parent: Run | None = None  # while idle, the run before it in the sequence that released it
        self.idle_children = 0
        self.head: Run | None = None  # what was split off its front while it was pinned

    @property
    def blocks(self) -> int:
        return self.hi - self.lo

    @property
    def time_s(self) -> float:
        return self.time_ns / 1e9

    @property
    def is_leaf(self) -> bool:
        """Whether no idle blocks continue this run."""
        return self.idle_children == 0

    @property
    def is_candidate(self) -> bool:
        """Whether it may be evicted now."""
        return self.slot >= 0

    def __repr__(self) -> str:
        return f"Run(lane={self.lane.id}, lo={self.lo}, hi={self.hi}, hits={self.hits}, refs={self.refs})"

    def inherit(self, other: Run) -> None:
        """Takes on the history of the run that this one is split from."""
        self.born = other.born
        self.tick = other.tick
        self.hits = other.hits
        self.step = other.step
        self.time_ns = other.time_ns
        self.request = other.request
        self.deepest = other.deepest
        self.is_copy = other.is_copy
        self.refs = other.refs
        self.key = other.key
        self.queue = other.queue
        self.data = other.data


class Release:
    """A request that lets go of its blocks, because it has finished or was preempted."""

    def __init__(
        self, request: int, path: list[Lane], blocks: int, prompt_tokens: int, output_tokens: int, free_blocks: int
    ) -> None:
        self.request = request
        self.path = path  # its lanes, root first
        self.blocks = blocks  # where its cached blocks end
        self.prompt_tokens = prompt_tokens
        self.output_tokens = output_tokens  # so far
        self.free_blocks = free_blocks  # empty or idle in the cache, without its own
