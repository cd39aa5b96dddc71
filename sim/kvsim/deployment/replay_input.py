"""A trace at one block size and speed, with what its simulations can share."""

import functools

import numpy as np

from kvsim.cache.lru_stack import LruStack
from kvsim.config.settings import Settings
from kvsim.deployment.hints import hints_key, with_hints
from kvsim.deployment.layout import plan_layout
from kvsim_base.errors import InputError
from kvsim_policies.request import RequestFacts
from kvsim_policies.support.future import Uses
from kvsim_traces.blocks import BlockedTrace
from kvsim_traces.trace import Column, Trace, previous_turn, scale_ns


class ReplayInput:
    """Makes each of its views of the trace when that is first asked for."""

    def __init__(self, trace: Trace, settings: Settings, watched_request: int | None = None) -> None:
        self.watched_request = watched_request
        """A simulation notes when the blocks of this request's prompt are evicted."""
        self.key = self.key_of(settings)
        self.trace = with_hints(trace, settings).head(settings.limit)
        if self.trace.duration_s / settings.speedup > 1e9:
            raise InputError(f"--speedup {settings.speedup:g} stretches the trace past 30 years; raise it")
        self.blocks = self.trace.blocks(plan_layout(settings).block_size, settings.speedup, lookahead_tokens(settings))
        self.ceilings: dict[object, Column] = {}
        self._speedup = settings.speedup
        self._chunked = {1: self.blocks}

    @staticmethod
    def key_of(settings: Settings) -> object:
        block_size = plan_layout(settings).block_size
        return settings.limit, block_size, settings.speedup, lookahead_tokens(settings), hints_key(settings)

    def chunks(self, chunk_blocks: int) -> BlockedTrace:
        """The trace cut into chunks of several blocks."""
        if chunk_blocks not in self._chunked:
            chunk_tokens = chunk_blocks * self.blocks.block_size
            self._chunked[chunk_blocks] = self.trace.blocks(chunk_tokens, self._speedup, self.blocks.lookahead_tokens)
        return self._chunked[chunk_blocks]

    @functools.cached_property
    def facts(self) -> RequestFacts:
        attributes = {name: attribute.values() for name, attribute in self.trace.attributes_on_arrival.items()}
        return RequestFacts(self.trace.conversation.tolist(), attributes)

    @functools.cached_property
    def stop_reasons(self) -> list[float | str | None] | None:
        return self.trace.attributes["stop_reason"].values() if "stop_reason" in self.trace.attributes else None

    @functools.cached_property
    def uses(self) -> Uses:
        return Uses(self.blocks, self.blocks.requests)

    @functools.cached_property
    def lru_stack(self) -> LruStack:
        return LruStack(self.blocks)

    @functools.cached_property
    def next_turns(self) -> dict[int, tuple[int, int]]:
        """By request: the turn that arrives only after it has ended, and how long after."""
        turns = np.flatnonzero(self.trace.delay_ns >= 0)
        if not len(turns):
            return {}
        before, delays_ns = (
            previous_turn(self.trace.conversation)[turns],
            scale_ns(self.trace.delay_ns[turns], self._speedup),
        )
        return dict(zip(before.tolist(), zip(turns.tolist(), delays_ns.tolist(), strict=True), strict=True))


def lookahead_tokens(settings: Settings) -> int:
    """A drafter that keeps KV has seen the token after each block, so vLLM puts that into the block's name."""
    return int(settings.mode == "serving" and settings.speculative is not None and settings.speculative.keeps_kv)
