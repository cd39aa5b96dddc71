"""SGLang's radix cache, one prompt at a time. Compiled.

It differs from vLLM's pool in three ways: a leaf is evicted whole, a partial match refreshes all of a node, and no
block is cached twice.
"""

from kvsim.cache.interface import UNSERVABLE, PrefixCache
from kvsim.cache.pool.heap import RunHeap, checked_rank
from kvsim_policies.contract import Policy, hook
from kvsim_policies.request import RequestListener
from kvsim_policies.support.tree import Node, new_root
from kvsim_traces.blocks import Lane, Request


class RadixCache(PrefixCache):
    """A tree of runs, in which a policy ranks the leaves."""

    def __init__(self, block_size: int, capacity: int, policy: Policy, requests: RequestListener) -> None:
        self._evicted_blocks = 0
        self._block_size = block_size
        self._capacity = capacity
        self._empty = capacity
        self._policy = policy
        self._requests = requests
        self._rank = hook(policy, "rank")
        self._root = new_root()
        self._leaves = RunHeap()
        self._clock = 0
        self._request = 0
        self._now_ns = 0

    def serve(self, request: Request) -> int:
        size, tokens = self._block_size, request.reusable_tokens
        needed = (tokens + size - 1) // size
        if needed > self._capacity:
            return UNSERVABLE
        self._request, self._now_ns = request.index, request.arrival_ns
        self._requests.arrive(request, request.arrival_ns)
        self._requests.admit(request, request.arrival_ns)
        path = request.tip.path()
        locked = self._walk(path, (request.prompt_tokens - 1) // size)
        while self._empty < needed - locked.hi:
            self._evict_leaf(locked)
        self._insert(path, tokens // size)
        return locked.hi * size

    def totals(self) -> dict[str, float]:
        return {"evicted_blocks": self._evicted_blocks}

    def check(self) -> None:
        assert self._empty + sum(node.blocks for node in self._root.descendants()) == self._capacity

    def _walk(self, path: list[Lane], limit: int) -> Node:
        """Refreshes the nodes along a path, and returns the last, split where the path leaves it."""
        node = self._root
        while (child := node.child_on(path, limit)) is not None:
            if child.is_candidate:
                self._leaves.remove(child)
            self._touch(child)
            end = child.shared_end(path, limit)
            node = child
            if end < child.hi:
                node = Node(path, child.lo, end, 0)
                node.inherit(child)
                self._touch(node)
                child.split(node)
                self._offer(child)
        return node

    def _insert(self, path: list[Lane], end: int) -> None:
        last = self._walk(path, end)
        node = last
        while node.above is not None:
            node._hits += 1
            node._deepest = max(node.deepest, end)
            node = node.above
        if last.hi < end:
            leaf = Node(path, last.hi, end, self._clock + 1)
            self._touch(leaf)
            self._empty -= end - last.hi
            last.adopt(leaf)
            last = leaf
        self._offer(last)

    def _evict_leaf(self, locked: Node) -> None:
        leaf = self._leaves.runs[0]
        assert isinstance(leaf, Node)
        parent = leaf.above
        self._leaves.remove(leaf)
        leaf.detach()
        self._empty += leaf.hi - leaf.lo
        self._evicted_blocks += leaf.hi - leaf.lo
        if parent is not None and parent is not locked:
            self._offer(parent)

    def _touch(self, node: Node) -> None:
        self._clock += 1
        node._tick = self._clock
        node._step = node._request = self._request
        node._time_ns = self._now_ns

    def _offer(self, node: Node) -> None:
        """Makes a node a candidate, if it is a leaf."""
        if not node.children and node.above is not None:
            if self._rank is not None:
                node._key = checked_rank(self._rank(node), self._policy)
            self._leaves.push(node)
