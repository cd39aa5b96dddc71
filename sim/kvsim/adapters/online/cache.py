"""What the online caches share: the policy, the clock, and the requests with their lanes."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from kvsim.adapters.online.lanes import HISTORY_BYTES, LaneHistory
from kvsim.adapters.online.requests import INDEXES, LiveRequest, RequestTable
from kvsim.cache.clock import Clock
from kvsim.cache.pool.pool import BlockPool
from kvsim_policies.contract import Context, Policy, hook
from kvsim_policies.request import RequestListener
from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane

Pool = TypeVar("Pool", bound=BlockPool)


class OutOfStepError(RuntimeError):
    """The server did something to its cache that the online cache cannot follow."""


class OnlineCache(ABC, Generic[Pool]):
    """Keeps one of the simulator's pools in step with a server's cache, so that a policy can choose what goes.

    The server gives a *handle*, which may be any object, for each block that it caches, and gets it back as a victim.
    """

    def __init__(
        self,
        pool_class: type[Pool],
        policy: Policy,
        context: Context,
        history_bytes: int = HISTORY_BYTES,
        indexes: int = INDEXES,
    ) -> None:
        self.policy, self.block_size = policy, context.block_size
        self._victims: list[list[Any]] = []
        self._requests = RequestTable(indexes)
        self._lanes = LaneHistory(self._is_needed, history_bytes)
        self._tips: dict[LiveRequest, Lane] = {}

        policy.context = context
        policy.start()
        self._on_evict = hook(policy, "on_evict")
        vars(policy)["on_evict"] = self._evicted  # the pool's own listeners must be compiled classes
        listener = RequestListener()
        listener.lookup = self._requests.lookup
        self.pool = pool_class(context.capacity_blocks, policy, Clock(), listener)

    def set_time(self, now_ns: int) -> None:
        self.pool.clock.now_ns = now_ns
        self.pool.expire()

    def arrive(
        self,
        hashes: Sequence[Hashable],
        prompt_tokens: int,
        conversation: int = -1,
        attributes: Mapping[str, Any] | None = None,
    ) -> LiveRequest:
        info = self._requests.add(self.pool.clock.now_ns, prompt_tokens, conversation, attributes or {})
        self.policy.on_arrival(info)
        return LiveRequest(info, hashes)

    def leave(self, request: LiveRequest) -> None:
        """Forgets a request that holds no blocks any more."""
        self._tips.pop(request, None)
        self._requests.remove(request.info.index)

    def take_victims(self) -> list[list[Any]]:
        """The handles of the blocks that have been evicted since the last call, in a list for each run, head first."""
        victims, self._victims = self._victims, []
        return victims

    def _path(self, request: LiveRequest, blocks: int) -> list[Lane]:
        """The lanes of a request's prompt, and of its answer up to a position. An answer has a lane of its own."""
        prompt_blocks = min(request.info.prompt_tokens // self.block_size, len(request.hashes))
        if request.named_blocks < prompt_blocks:
            self._name(request, prompt_blocks)
        if request.named_blocks < blocks:
            request.answer_lane = self._name(request, blocks) or request.answer_lane
        return request.path

    def _name(self, request: LiveRequest, blocks: int) -> Lane | None:
        request.path, grown = self._lanes.path(request.hashes, blocks, request.answer_lane)
        request.named_blocks = blocks
        self._tips[request] = request.path[-1]
        self._lanes.forget_oldest()
        return grown

    def _is_needed(self, lane: Lane) -> bool:
        return lane in self.pool.index.lanes or lane in self._tips.values()

    def _evicted(self, run: Run, lo: int, hi: int) -> None:
        if self._on_evict is not None:
            self._on_evict(run, lo, hi)
        self._victims.append(self._pop_handles(run, lo, hi))

    @abstractmethod
    def _pop_handles(self, run: Run, lo: int, hi: int) -> list[Any]:
        """Returns the handles of a run's blocks from `lo` up to `hi`, and forgets them."""
