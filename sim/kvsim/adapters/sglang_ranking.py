"""Shows the nodes of SGLang's tree to a policy as runs."""

import logging
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NoReturn, cast

from kvsim.adapters.deployed import FAILURES, Deployed, log_fallback
from kvsim.cache.pool.heap import checked_rank
from kvsim_base.errors import InputError
from kvsim_policies.contract import Context, Policy, hook
from kvsim_policies.run import Run

LOG = logging.getLogger("sglang.kvsim")
_HOOKS = [name for name, member in vars(Policy).items() if callable(member) and name not in ("start", "rank")]
_MOST_READINGS = 4096


def refuse_unfit_for_sglang(deployed: Deployed) -> None:
    policy = deployed.plugin.prototype
    used = [name for name in _HOOKS if hook(policy, name)]
    used += [name for name in ("lifetime_s", "queues", "leaves_only") if getattr(policy, name) != getattr(Policy, name)]
    if used:
        raise InputError(f"SGLang asks a policy for ranks alone, and {deployed.plugin} also needs {', '.join(used)}")


class Ranking:
    """Gives SGLang the key by which it sorts leaves. `counter` reads the counter that stamps them."""

    def __init__(self, deployed: Deployed, clock: Callable[[], int], counter: Callable[[], float]) -> None:
        refuse_unfit_for_sglang(deployed)
        self.is_ranking = True
        self._label, self._times = deployed.plugin.label, _Times(clock, counter)
        self._policy = deployed.plugin.new()
        self._policy.context = cast(Context, _TreeContext(deployed))
        self._policy.start()

    def rank(self, node: Any) -> float:
        return checked_rank(self._policy.rank(cast(Run, _Leaf(node, self._times))), self._policy)

    def key(self, node: Any) -> tuple[float, float]:
        if self.is_ranking:
            try:
                return self.rank(node), node.last_access_time
            except FAILURES as error:
                self.is_ranking = False
                log_fallback(LOG, self._label, "the radix cache", error)
        return 0.0, node.last_access_time


class _Partial:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"SGLang does not tell a policy `{name}`")


class _TreeContext(_Partial):
    block_size, seed, full_groups, resume_blocks = 1, 0, 1, 0

    def __init__(self, deployed: Deployed) -> None:
        self.model = deployed.model


class _Leaf(_Partial):
    """The fields of a `Run` that follow from a node. A block is one token."""

    kind, refs, is_leaf, is_copy = "full", 0, True, False

    def __init__(self, node: Any, times: "_Times") -> None:
        self._node, self._times = node, times
        self.hits = max(node.hit_count - 1, 0)  # SGLang counts storing as a hit
        self.born, self.tick, self.blocks = int(node.creation_time), int(node.last_access_time), len(node.key)

    @property
    def hi(self) -> int:
        node, tokens = self._node, 0
        while node.parent is not None:
            node, tokens = node.parent, tokens + len(node.key)
        return tokens

    @property
    def lo(self) -> int:
        return self.hi - self.blocks

    @property
    def time_s(self) -> float:
        return self._times.of(self.tick)


class _Times:
    """Estimates when the counter had a value, from readings of both it and the clock. SGLang's nodes have no times."""

    def __init__(self, clock: Callable[[], int], counter: Callable[[], float]) -> None:
        self._clock, self._counter, self._start_ns = clock, counter, clock()
        self._readings = [(counter(), 0.0)]

    def of(self, tick: int) -> float:
        readings = self._readings
        if tick > readings[-1][0]:
            if len(readings) == _MOST_READINGS:
                del readings[1 : _MOST_READINGS // 2 : 2]  # older times get coarser
            readings.append((self._counter(), (self._clock() - self._start_ns) / 1e9))
        after = bisect_left(readings, (tick,))
        if after == 0:
            return 0.0
        (first_tick, first_s), (last_tick, last_s) = readings[after - 1 : after + 1]
        return first_s + (last_s - first_s) * (tick - first_tick) / (last_tick - first_tick)
