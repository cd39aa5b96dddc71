"""What stands before the replicas. It hands each request to one, and may act on a request's end."""

from collections.abc import Callable
from typing import NamedTuple

from kvsim.cache.tiers.prefetch import Loader, Waits
from kvsim.fleet.dispatch import Dispatcher
from kvsim.scheduling.vllm import VllmScheduler
from kvsim_traces.blocks import Request


class Errand(NamedTuple):
    """Work on a replica's cache that is no part of any step."""

    replica: int
    start_ns: int
    work: Waits


class FrontEnd:
    """Only routes."""

    has_errands = False

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def dispatch(self, request: Request, now_ns: int) -> int:
        return self._dispatcher.dispatch(request, now_ns)

    def after(self, ended: Request, now_ns: int) -> Errand | None:
        return None


class Prefetcher(FrontEnd):
    """Loads a request's blocks back onto the replica that served it, shortly before its announced return."""

    has_errands = True

    def __init__(
        self,
        dispatcher: Dispatcher,
        replicas: list[tuple[VllmScheduler, Loader]],
        pause_s: Callable[[int], float | None],
        agents: list[int],
        lead_s: float,
    ) -> None:
        """`pause_s` is what a request announces as it ends. `agents` has a number that its turns share, or -1."""
        super().__init__(dispatcher)
        self._replicas = replicas
        self._pause_s = pause_s
        self._agents = agents
        self._lead_s = lead_s
        self._served_by: dict[int, int] = {}
        self._latest_turn: dict[int, int] = {}

    def dispatch(self, request: Request, now_ns: int) -> int:
        if (agent := self._agents[request.index]) >= 0:
            self._latest_turn[agent] = request.index
        replica = self._served_by[request.index] = super().dispatch(request, now_ns)
        return replica

    def after(self, ended: Request, now_ns: int) -> Errand | None:
        replica, pause_s = self._served_by.pop(ended.index), self._pause_s(ended.index)
        if pause_s is None or (wait_ns := round((pause_s - self._lead_s) * 1e9)) <= 0:
            return None
        return Errand(replica, now_ns + wait_ns, self._prefetch(ended, *self._replicas[replica]))

    def _prefetch(self, request: Request, scheduler: VllmScheduler, loader: Loader) -> Waits:
        """It takes no blocks while a request waits for some, and leaves one for each that runs."""
        has_returned = self._latest_turn.get(self._agents[request.index], request.index) != request.index
        if not has_returned and not scheduler.waiting_count():
            yield from loader.load(request, spare_blocks=len(scheduler.running))
            scheduler.has_news = scheduler.has_news or scheduler.waiting_count() + len(scheduler.running) > 0
