"""SGLang's radix cache. Compiled.

It differs from vLLM's pool in three ways: a leaf is evicted whole, a partial match refreshes all of a node, and no
block is cached twice.
"""

from kvsim.cache.clock import Clock
from kvsim.cache.interface import UNSERVABLE, PrefixCache
from kvsim.cache.pool.heap import RunHeap, checked_rank
from kvsim.cache.sequence import Sequence
from kvsim.cache.watch import NOBODY, EvictionWatch
from kvsim_policies.contract import Policy, hook
from kvsim_policies.request import RequestListener
from kvsim_policies.support.tree import Node, new_root
from kvsim_traces.blocks import Lane, Request


class RadixCache(PrefixCache):
    """A tree of runs, in which a policy ranks the leaves that no request has locked."""

    def __init__(self, block_size: int, capacity: int, policy: Policy, requests: RequestListener) -> None:
        self.block_size = block_size
        self.capacity_blocks = capacity
        self.requests = requests
        self.watch = EvictionWatch()
        self.step = 0
        self._evicted_blocks = 0
        self._empty = capacity
        self._idle = 0
        self._policy = policy
        self._rank = hook(policy, "rank")
        self._root = new_root()
        self._leaves = RunHeap()
        self._tick = 0
        self._request = 0
        self._now_ns = 0

    def serve(self, request: Request) -> int:
        size, tokens = self.block_size, request.reusable_tokens
        needed = self.blocks_for(tokens)
        if needed > self.capacity_blocks:
            return UNSERVABLE
        self.step = self._request = request.index
        self._now_ns = request.arrival_ns
        self.requests.arrive(request, request.arrival_ns)
        self.requests.admit(request, request.arrival_ns)
        path = request.tip.path()
        hit = self._walk(path, (request.prompt_tokens - 1) // size)
        self._lock(hit)
        self.evict_for(needed - hit.hi, request.index)
        last = self._insert(path, tokens // size, 0)
        self._unlock(hit)
        self._offer(last)
        return hit.hi * size

    def cached_tokens(self, request: Request, path: list[Lane]) -> int:
        node, limit, end = self._root, (request.prompt_tokens - 1) // self.block_size, 0
        while end == node.hi and (child := node.child_on(path, limit)) is not None:
            node, end = child, child.shared_end(path, limit)
        return end * self.block_size

    def used_blocks(self) -> int:
        return self.capacity_blocks - self.free_blocks()

    def idle_blocks(self) -> int:
        return self._idle

    def free_blocks(self) -> int:
        """Those that are empty or idle."""
        return self._empty + self._idle

    def blocks_for(self, tokens: int) -> int:
        return (tokens + self.block_size - 1) // self.block_size

    def evict_for(self, blocks: int, request: int = NOBODY) -> None:
        """Evicts leaves until this many blocks are empty, or no leaf can go."""
        while self._empty < blocks and self._leaves.runs:
            leaf = self._leaves.runs[0]
            assert isinstance(leaf, Node)
            parent = leaf.above
            self._leaves.remove(leaf)
            self.watch.evicted(leaf.lane, leaf.lo, leaf.hi, self._time_ns(), request)
            leaf.detach()
            self._empty += leaf.blocks
            self._idle -= leaf.blocks
            self._evicted_blocks += leaf.blocks
            if parent is not None:
                self._offer(parent)

    def totals(self) -> dict[str, float]:
        return {"evicted_blocks": self._evicted_blocks}

    def check(self) -> None:
        nodes = self._root.descendants()
        assert self.free_blocks() == self.capacity_blocks
        assert self._idle == sum(node.blocks for node in nodes)
        assert all(node.refs == 0 and node.is_candidate != bool(node.children) for node in nodes)

    def _time_ns(self) -> int:
        return self._now_ns

    def _walk(self, path: list[Lane], limit: int) -> Node:
        """Refreshes the nodes along a path, and returns the last, split where the path leaves it.

        That node is no candidate now, so the caller must lock or offer it.
        """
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

    def _insert(self, path: list[Lane], end: int, counted_blocks: int) -> Node:
        """Adds what the tree lacks of a path as a leaf. The nodes beyond those already counted get a hit."""
        last = self._walk(path, end)
        node = last
        while node.above is not None:
            if node.hi > counted_blocks:
                node._hits += 1
            node._deepest = max(node.deepest, end)
            node = node.above
        if last.hi == end:
            return last
        leaf = Node(path, last.hi, end, self._tick + 1)
        self._touch(leaf)
        self._empty -= leaf.blocks
        self._idle += leaf.blocks
        last.adopt(leaf)
        return leaf

    def _lock(self, node: Node) -> None:
        while node.above is not None:
            if node._refs == 0:
                self._idle -= node.blocks
            node._refs += 1
            node = node.above

    def _unlock(self, last: Node) -> None:
        node = last
        while node.above is not None:
            node._refs -= 1
            if node._refs == 0:
                self._idle += node.blocks
            node = node.above
        self._offer(last)

    def _touch(self, node: Node) -> None:
        self._tick += 1
        node._tick = self._tick
        node._step = self.step
        node._request = self._request
        node._time_ns = self._now_ns

    def _offer(self, node: Node) -> None:
        """Makes a node a candidate, if it is an unlocked leaf."""
        if not node.children and node._refs == 0 and node.above is not None and not node.is_candidate:
            if self._rank is not None:
                node._key = checked_rank(self._rank(node), self._policy)
            self._leaves.push(node)


class ServingRadixCache(RadixCache):
    """The same under a scheduler. A sequence locks a prefix in the tree, and has blocks of its own beyond that."""

    def __init__(self, block_size: int, capacity: int, policy: Policy, requests: RequestListener, clock: Clock) -> None:
        super().__init__(block_size, capacity, policy, requests)
        self.clock = clock
        self._locked: dict[Sequence, Node] = {}

    def refresh(self, sequence: Sequence) -> int:
        """Walks the tree with all of a waiting sequence, which counts as a use. Returns the tokens that match."""
        last = self._walk(self._path_of(sequence), sequence.tokens // self.block_size)
        self._offer(last)
        return last.hi * self.block_size

    def lock_hit(self, sequence: Sequence) -> int:
        """Locks a waiting sequence's hit until `release`, and returns its tokens."""
        hit = self._walk(self._path_of(sequence), sequence.most_hit_blocks(self.block_size))
        self._lock(hit)
        self._locked[sequence] = hit
        sequence.allocated_tokens, sequence.cacheable_tokens = hit.hi * self.block_size, 0
        return sequence.allocated_tokens

    def blocks_to_grow(self, sequence: Sequence, tokens: int) -> int:
        return self.blocks_for(tokens - sequence.allocated_tokens) if tokens > sequence.allocated_tokens else 0

    def grow(self, sequence: Sequence, tokens: int) -> None:
        """Gives a sequence empty blocks for this many tokens in all. `evict_for` must have made them."""
        blocks = self.blocks_to_grow(sequence, tokens)
        self._empty -= blocks
        sequence.allocated_tokens += blocks * self.block_size
        assert self._empty >= 0

    def store(self, sequence: Sequence, tokens: int) -> None:
        """Hands a sequence's first tokens to the tree, and moves its lock to their end. Its duplicates are freed."""
        size, path, locked = self.block_size, self._path_of(sequence), self._locked[sequence]
        self._empty += tokens // size - locked.hi
        last = self._insert(path, tokens // size, sequence.cacheable_tokens // size)
        sequence.cacheable_tokens = tokens
        self._lock(last)
        self._unlock(locked)
        self._locked[sequence] = last
        if sequence.prompt_tokens // size < last.hi:  # an answer gets a node of its own, which can go before the prompt
            self._walk(path, sequence.prompt_tokens // size)

    def release(self, sequence: Sequence) -> None:
        """Unlocks a sequence's prefix, and frees the blocks that it has not stored."""
        locked = self._locked.pop(sequence)
        self._empty += sequence.allocated_tokens // self.block_size - locked.hi
        sequence.allocated_tokens = 0
        self._unlock(locked)

    def _time_ns(self) -> int:
        return self.clock.now_ns

    def _path_of(self, sequence: Sequence) -> list[Lane]:
        """Also notes who is about to walk the tree, and when."""
        self._request, self._now_ns = sequence.request.index, self.clock.now_ns
        return sequence.path()
