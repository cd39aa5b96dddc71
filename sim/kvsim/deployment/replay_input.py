"""A trace at one block size and speed, with what its simulations can share."""

import functools

import numpy as np

from kvsim.cache.lru_stack import LruStack
from kvsim.config.settings import Settings
from kvsim.deployment.hints import hints_key, with_hints
from kvsim.deployment.layout import plan_layout
from kvsim.fleet.clients import Clients, Loop, SessionClients
from kvsim_base.errors import InputError
from kvsim_policies.request import RequestFacts
from kvsim_policies.support.future import Uses
from kvsim_traces.blocks import BlockedTrace
from kvsim_traces.sessions import recycle
from kvsim_traces.trace import Column, Trace, scale_ns
from kvsim_traces.waits import awaited_calls


class ReplayInput:
    """Makes each of its views of the trace when that is first asked for."""

    def __init__(self, trace: Trace, settings: Settings, watched_request: int | None = None) -> None:
        self.key = self.key_of(settings)
        self.measured_trace = trace.head(settings.limit)
        """The requests that the results speak of."""
        self.load = recycle(self.measured_trace, settings.sessions, settings.max_think_s) if settings.sessions else None
        whole, limit = (self.load.trace, None) if self.load else (trace, settings.limit)
        self.trace = with_hints(whole, settings).head(limit)
        """The requests that are simulated. Under --sessions they are copies of the measured ones."""
        self.measured = self.load.measured if self.load else np.arange(len(self.trace))
        """Where each measured request is among them."""
        self.watched_request = None if watched_request is None else int(self.measured[watched_request])
        """A simulation notes when the blocks of this request's prompt are evicted."""
        if self.trace.duration_s / settings.speedup > 1e9:
            raise InputError(f"--speedup {settings.speedup:g} stretches the trace past 30 years; raise it")
        self.blocks = self.trace.blocks(plan_layout(settings).block_size, settings.speedup, lookahead_tokens(settings))
        self.ceilings: dict[object, Column] = {}
        self._speedup = settings.speedup
        self._chunked = {1: self.blocks}

    @staticmethod
    def key_of(settings: Settings) -> object:
        block_size = plan_layout(settings).block_size
        load = settings.limit, settings.sessions, settings.max_think_s, settings.speedup
        return load, block_size, lookahead_tokens(settings), hints_key(settings)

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
    def next_turns(self) -> Loop | None:
        """Which requests arrive only after others have ended, and how long after. An open loop has none."""
        if self.load:
            return Loop(self.load.awaited, scale_ns(self.load.think_ns, self._speedup).tolist())
        if (self.trace.delay_ns < 0).all():
            return None
        turns = zip(awaited_calls(self.trace), self.trace.delay_ns.tolist(), strict=True)
        awaited = [calls if delay_ns >= 0 else [] for calls, delay_ns in turns]
        return Loop(awaited, scale_ns(self.trace.delay_ns, self._speedup).tolist())

    def clients(self) -> Clients:
        """Makes those who send the requests of one simulation."""
        if self.load and self.next_turns:
            sessions = self.trace.conversation.tolist()
            return SessionClients(self.next_turns, self.load.clients, sessions, self.measured.tolist())
        return Clients(self.next_turns, len(self.trace))


def lookahead_tokens(settings: Settings) -> int:
    """A drafter that keeps KV has seen the token after each block, so vLLM puts that into the block's name."""
    return int(settings.mode == "serving" and settings.speculative is not None and settings.speculative.keeps_kv)
