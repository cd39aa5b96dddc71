"""The online cache for a GPU's pool, in which a running request pins a prefix."""

from dataclasses import dataclass
from typing import Any

from kvsim.adapters.online.cache import OnlineCache, OutOfStepError
from kvsim.adapters.online.requests import LiveRequest
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.watch import NOBODY
from kvsim_policies.contract import Context, Policy
from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane


@dataclass(slots=True)
class _Stored:
    """The handles of blocks that were stored as one run. Its parts keep its lane and its `born`."""

    lo: int
    handles: list[Any]
    cached_blocks: int


@dataclass(eq=False)
class Admission:
    """The blocks that a request holds, from one admission until they are released."""

    request: LiveRequest
    table: BlockTable


class OnlineBlocks(OnlineCache[BlockPool]):
    """Follows a request through `admit`, `take`, `store` and `release`. Any of them may leave victims."""

    def __init__(self, policy: Policy, context: Context, **limits: int) -> None:
        super().__init__(BlockPool, policy, context, **limits)
        self._stored: dict[tuple[Lane, int], _Stored] = {}

    def cached_blocks(self, request: LiveRequest, most_blocks: int) -> int:
        return self.pool.cached_end(self._path(request, most_blocks), 0, most_blocks)

    def admit(self, request: LiveRequest, hit_blocks: int) -> Admission:
        """Pins the blocks that the server has found for a request."""
        table = BlockTable(request.info.index, self._path(request, hit_blocks), request.info.prompt_tokens)
        self.policy.on_admit(request.info)
        self.pool.pin(table, hit_blocks)
        return Admission(request, table)

    def hits(self, admission: Admission) -> list[Any]:
        """The handles of the blocks that a request has just been admitted with."""
        handles: list[Any] = []
        for run in admission.table.runs:
            stored = self._stored[run.lane, run.born]
            handles += stored.handles[run.lo - stored.lo : run.hi - stored.lo]
        return handles

    def take(self, blocks: int) -> None:
        """Makes room for blocks that the server is about to hand out."""
        if blocks > self.pool.free_blocks:
            raise OutOfStepError(f"the server took {blocks} blocks, and kvsim knows of {self.pool.free_blocks} free")
        self.pool.take(blocks, NOBODY)

    def store(self, admission: Admission, handles: list[Any], cached_blocks: int) -> None:
        """Notes that a request's blocks are cached up to a position. `handles` has those of all its blocks."""
        table = admission.table
        table.path = self._path(admission.request, cached_blocks)
        known_runs = len(table.runs)
        self.pool.cache_blocks(table, cached_blocks)
        for run in table.runs[known_runs:]:
            self._stored[run.lane, run.born] = _Stored(run.lo, handles[run.lo : run.hi], run.blocks)

    def release(self, admission: Admission, blocks: int, output_tokens: int, stop_reason: str | None) -> None:
        """Lets go of a request's blocks, cached or not. A preempted request has no stop reason."""
        table = admission.table
        table.end, table.output_tokens = blocks, output_tokens
        self._requests.set_stop_reason(table.request, stop_reason)
        self.pool.release(table)
        self.pool.expire()

    def _pop_handles(self, run: Run, lo: int, hi: int) -> list[Any]:
        stored = self._stored[run.lane, run.born]
        stored.cached_blocks -= hi - lo
        if not stored.cached_blocks:
            del self._stored[run.lane, run.born]
        handles = stored.handles[lo - stored.lo : hi - stored.lo]
        if hi - stored.lo == len(stored.handles):
            del stored.handles[lo - stored.lo :]
        return handles
