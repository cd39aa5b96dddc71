"""Wraps the six methods through which blocks enter and leave vLLM's GPU pool, and reorders its free queue."""

import inspect
from collections.abc import Callable, Container, Iterable
from operator import attrgetter
from typing import Any, Protocol

_NEXT = attrgetter("next_free_block")


class PoolListener(Protocol):
    """Hears of what happens in the pool. None of its methods may raise."""

    @property
    def admitted(self) -> Container[str]:
        """The ids of the requests that hold blocks."""

    def admit(self, request_id: str) -> None:
        """A request has pinned its hits, if it has any, and has no other blocks yet."""

    def take(self, blocks: int) -> None:
        """The free queue is about to hand out its first blocks."""

    def store(self, call: dict[str, Any], new_hashes: int) -> None:
        """`cache_full_blocks` was called with these keywords. A block that brought no new hash is a copy."""

    def let_go(self, request_id: str) -> None:
        """A request has ended or is preempted. Its blocks are freed now, or once no step writes to them."""

    def release(self, last_first: list[Any]) -> None:
        """Blocks were freed."""


def hook_in(pool: Any, group: Any, listener: PoolListener) -> Callable[[], None]:
    """Hooks into a `BlockPool` and the manager of its layer group. Returns the function that undoes this."""
    add_hits, allocate, let_go = group.add_local_computed_blocks, group.allocate_new_blocks, group.pop_blocks_for_free
    take, cache, free = pool.get_new_blocks, pool.cache_full_blocks, pool.free_blocks
    inspect.signature(allocate).bind("", 0, 0)  # its hook runs for every token, so it spells its arguments out
    admitted, by_hash = listener.admitted, pool.cached_block_hash_to_block

    def add_local_computed_blocks(request_id: str, *args: Any, **keywords: Any) -> None:
        add_hits(request_id, *args, **keywords)
        listener.admit(request_id)

    def allocate_new_blocks(request_id: str, num_tokens: int, num_tokens_main_model: int) -> Any:
        if request_id not in admitted:
            listener.admit(request_id)
        return allocate(request_id, num_tokens, num_tokens_main_model)

    def pop_blocks_for_free(request_id: str) -> Any:
        listener.let_go(request_id)
        return let_go(request_id)

    def get_new_blocks(num_blocks: int) -> Any:
        listener.take(num_blocks)
        return take(num_blocks)

    def cache_full_blocks(*args: Any, **keywords: Any) -> None:
        known_hashes = len(by_hash)
        cache(*args, **keywords)
        listener.store(keywords, len(by_hash) - known_hashes)

    def free_blocks(ordered_blocks: Iterable[Any], *args: Any, **keywords: Any) -> None:
        blocks = list(ordered_blocks)
        free(blocks, *args, **keywords)
        listener.release(blocks)

    hooks: list[tuple[Any, Callable[..., Any]]] = [
        *((group, hook) for hook in (add_local_computed_blocks, allocate_new_blocks, pop_blocks_for_free)),
        *((pool, hook) for hook in (get_new_blocks, cache_full_blocks, free_blocks)),
    ]
    for owner, hook in hooks:
        setattr(owner, hook.__name__, hook)

    def undo() -> None:
        for owner, hook in hooks:
            delattr(owner, hook.__name__)

    return undo


def move_to_front(queue: Any, blocks: list[Any]) -> None:
    """Moves idle blocks, given as the queue holds them, to its front. Those of one run are neighbours there."""
    first, last, head = blocks[0], blocks[-1], queue.fake_free_list_head
    if last.next_free_block is None or list(map(_NEXT, blocks[:-1])) != blocks[1:]:
        raise ValueError("kvsim chose blocks that vLLM has in use, or did not free together")
    first.prev_free_block.next_free_block = last.next_free_block
    last.next_free_block.prev_free_block = first.prev_free_block
    last.next_free_block, first.prev_free_block = head.next_free_block, head
    head.next_free_block.prev_free_block = last
    head.next_free_block = first
