"""Makes derived hints count from a request's end in an open loop, where only the simulation knows when that is."""

from collections.abc import Callable

import numpy as np

from kvsim.cache.clock import Clock
from kvsim.config.derived_hints import DerivedHints
from kvsim.deployment.hints import error_factors
from kvsim.deployment.replay_input import ReplayInput
from kvsim_policies.request import RequestFacts
from kvsim_policies.run import Release
from kvsim_traces.next_turns import next_turn
from kvsim_traces.trace import NS_PER_S


class Countdown:
    """Takes the time that a request was served off its hints, unless its next turn waits for its end."""

    def __init__(
        self, replay: ReplayInput, hints: DerivedHints, seed: int, arrival_ns: list[int], clock: Clock
    ) -> None:
        self._on_arrival = replay.facts
        self._arrival_ns = arrival_ns
        self._clock = clock
        trace = replay.trace
        turn = next_turn(trace)  # which --limit may have cut off
        is_closed = np.where(turn >= 0, trace.delay_ns[turn] >= 0, (trace.delay_ns >= 0).any())
        factors = error_factors(len(trace), hints.error, seed)
        names = [name for name in factors if name in replay.facts.attributes]
        self._rates = {name: np.where(is_closed, 0, factors[name]).tolist() for name in names}
        own_copies = {name: list(replay.facts.attributes[name]) for name in names}
        self.facts = RequestFacts(replay.facts.conversations, replay.facts.attributes | own_copies)
        """What is known of each request as of its latest `update`."""

    def update(self, request: int) -> None:
        served_s = (self._clock.now_ns - self._arrival_ns[request]) / NS_PER_S
        for name, rates in self._rates.items():
            if (announced_s := self._on_arrival.value(name, request)) is not None:
                self.facts.attributes[name][request] = max(announced_s - served_s * rates[request], 0.0)

    def before(self, on_release: Callable[[Release], None]) -> Callable[[Release], None]:
        def updated(release: Release) -> None:
            self.update(release.request)
            on_release(release)

        return updated
