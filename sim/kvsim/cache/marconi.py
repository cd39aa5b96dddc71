"""Marconi's sequential cache for hybrid models: a radix tree of tokens, with a state at each node. Compiled."""

import copy

from kvsim.cache.interface import UNSERVABLE, PrefixCache
from kvsim.cache.watch import EvictionWatch
from kvsim_base.interrupts import heed_ctrl_c
from kvsim_policies.marconi import Marconi
from kvsim_policies.support.tree import Node, new_root
from kvsim_traces.blocks import Lane, Request

_ALPHAS = [tenths / 10 for tenths in range(21)]
_TUNING_WINDOW_REQUESTS = 500


class MarconiCache(PrefixCache):
    """Without a policy it is the paper's baseline SGLang+: the same admission, and LRU over leaves."""

    def __init__(
        self, requests: list[Request], capacity_bytes: int, state_bytes: int, token_bytes: int, policy: Marconi | None
    ) -> None:
        self.policy = policy
        self.used_bytes = 0
        self.watch = EvictionWatch()
        self._requests = requests
        self._sizes = capacity_bytes, state_bytes, token_bytes
        self._repaired = policy is not None and policy.variant != "released"
        self._root = new_root()
        self._clock = 0
        self._tune_at = 0  # a request's number, from 1

    def serve(self, request: Request) -> int:
        capacity_bytes, state_bytes, token_bytes = self._sizes
        path, prompt_tokens = request.tip.path(), request.prompt_tokens
        length = prompt_tokens + request.output_tokens
        if self.policy and self.policy.alpha is None and 0 < self._tune_at <= request.index + 1:
            self.policy.alpha = self._best_alpha(self.policy)
        if state_bytes + length * token_bytes > capacity_bytes:
            return UNSERVABLE
        self._clock += 1
        hit_tokens, _, _ = self._look_up(path, prompt_tokens)
        self._clock += 2
        at_state, shared, entered = self._look_up(path, length)
        needed_bytes = (2 if shared > at_state else 1) * state_bytes + (length - shared) * token_bytes
        if (excess_bytes := self.used_bytes + needed_bytes - capacity_bytes) > 0:
            self._clock += 1
            self._tune_at = self._tune_at or (self.policy.bootstrap * (request.index + 1) if self.policy else 0)
            if not self._evict(excess_bytes, set(entered) if self._repaired else set(), request) and self._repaired:
                return hit_tokens  # the states along its own path leave it no room
        self._insert(path, length)
        return hit_tokens

    def totals(self) -> dict[str, float]:
        return {"alpha": self.policy.alpha or 0.0} if self.policy else {}

    def check(self) -> None:
        _, state_bytes, token_bytes = self._sizes
        assert self.used_bytes == sum(state_bytes + node.blocks * token_bytes for node in self._root.descendants())

    def _walk(self, path: list[Lane], limit: int) -> tuple[list[Node], int]:
        """The nodes that a path enters, and how many tokens it shares with them."""
        entered, node, shared = [], self._root, 0
        while shared == node.hi and (child := node.child_on(path, limit)):
            node, shared = child, child.shared_end(path, limit)
            entered.append(node)
        return entered, shared

    def _look_up(self, path: list[Lane], limit: int) -> tuple[int, int, list[Node]]:
        """The depth of the deepest state on a path, and what `_walk` finds."""
        entered, shared = self._walk(path, limit)
        whole = [node for node in entered if node.hi <= shared]
        for node in whole[-1:] if self.policy else entered:
            node._tick = self._clock
        return whole[-1].hi if whole else 0, shared, entered

    def _insert(self, path: list[Lane], length: int) -> None:
        _, state_bytes, token_bytes = self._sizes
        entered, shared = self._walk(path, length)
        if self.policy is None:
            for node in entered:
                node._tick = self._clock if node.hi <= shared else node.tick
        last = entered[-1] if entered else self._root
        if shared < last.hi:
            upper = Node(path, last.lo, shared, self._clock)
            last.split(upper)
            last = upper
            self.used_bytes += state_bytes
        if shared < length:
            last.adopt(Node(path, shared, length, self._clock))
            self.used_bytes += state_bytes + (length - shared) * token_bytes

    def _evict(self, goal_bytes: int, spared: set[Node], request: Request) -> bool:
        """Frees this many bytes if it can, and returns whether it did."""
        _, state_bytes, token_bytes = self._sizes
        most_children = 1 if self.policy else 0
        while goal_bytes > 0:
            heed_ctrl_c()  # each victim takes a pass over the whole tree
            nodes = [n for n in self._root.descendants() if len(n.children) <= most_children and n not in spared]
            if not nodes:
                return False
            if self.policy:
                victim = self.policy.victim(nodes, self._clock, state_bytes, token_bytes)
            else:
                victim = min(nodes, key=lambda node: node.tick)
            self.watch.evicted(victim.lane, victim.lo, victim.hi, request.arrival_ns, request.index)
            self.used_bytes -= state_bytes
            goal_bytes -= state_bytes
            if victim.children:  # it gives up its state alone
                (child,) = victim.children.values()
                child._tick = max(child.tick, victim.tick)
                victim.merge_into(child)
            else:
                victim.detach()
                self.used_bytes -= victim.blocks * token_bytes
                credited = nodes[-1] if self.policy and not self._repaired else victim  # a slip of the released code
                goal_bytes -= credited.blocks * token_bytes
        return True

    def _best_alpha(self, policy: Marconi) -> float:
        """Replays the requests so far under each alpha. A tie goes to the smallest."""

        def saved_flops(alpha: float) -> int:
            trial = copy.copy(policy)
            trial.alpha = alpha
            cache = MarconiCache(self._requests, *self._sizes, trial)
            hits = [cache.serve(request) for request in self._requests[: self._tune_at]]
            return sum(policy.flops(max(tokens, 0)) for tokens in hits[-_TUNING_WINDOW_REQUESTS:])

        return max(_ALPHAS, key=saved_flops)
