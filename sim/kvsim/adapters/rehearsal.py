"""Tries a policy on a few made-up requests, so that one that fails at once does so before a server starts."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace

from kvsim.adapters.deployed import FAILURES, Deployed
from kvsim.adapters.online.blocks import OnlineBlocks
from kvsim.adapters.sglang_ranking import Ranking
from kvsim.users_code.failures import describe_failure
from kvsim.users_code.guard import guarded
from kvsim_base.errors import InputError

_BLOCK_SIZE, _CAPACITY_BLOCKS, _REQUESTS = 16, 24, 40


def rehearse_pool(deployed: Deployed) -> None:
    with _refusing_failures(deployed):
        cache = OnlineBlocks(deployed.plugin.new(), deployed.context(_CAPACITY_BLOCKS, _BLOCK_SIZE))
        cached: set[object] = set()

        def forget_victims() -> None:
            cached.difference_update(*cache.take_victims())

        for number in range(_REQUESTS):  # five conversations, which grow by a block a turn
            hashes = [(number % 5, position) for position in range(1 + number // 5)]
            cache.set_time(number * 10**9)
            forget_victims()
            request = cache.arrive(hashes, _BLOCK_SIZE * len(hashes))
            hit_blocks = [name in cached for name in hashes].index(False)
            admission = cache.admit(request, hit_blocks)
            cache.take(len(hashes) - hit_blocks)
            forget_victims()
            cache.store(admission, hashes, len(hashes))
            cached.update(hashes)
            cache.release(admission, len(hashes), 1, "stop")
            cache.leave(request)


def rehearse_ranking(deployed: Deployed) -> None:
    root = SimpleNamespace(parent=None)
    with _refusing_failures(deployed):
        ranking = Ranking(deployed, clock=lambda: 0, counter=lambda: 9.0)
        for uses in (1, 2, 5):
            ranking.rank(SimpleNamespace(parent=root, key="node", hit_count=uses, creation_time=1, last_access_time=2))


@contextlib.contextmanager
def _refusing_failures(deployed: Deployed) -> Iterator[None]:
    with guarded():
        try:
            yield
        except FAILURES as error:
            raise InputError(f"{deployed.plugin} failed in a short trial: {describe_failure(error)}") from None
