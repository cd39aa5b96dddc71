import math

from kvsim_policies.contract import Evictor, evict_tail, first_candidate
from kvsim_policies.request import RequestInfo
from kvsim_policies.run import Release, Run
from kvsim_policies.support.hinted import HintedPolicy
from kvsim_policies.support.recent import Recent
from kvsim_traces.blocks import Lane

_OVERDUE, _AWAITED = range(2)


class ResumeTime(HintedPolicy):
    """Ended conversations go first, and then the one whose announced return is furthest from now, on either side.

    It reads the hints `resume_in_s` and `is_last_turn`. Blocks without them are due at once, so with no hints this is
    LRU. That also holds for blocks that several conversations use, and for those that one leaves unused when it
    returns. A second of being overdue counts as `lateness` seconds of being awaited.

    Source: ours. It is Belady's rule with announced times, which vLLM's proposal 57103 would let clients send.
    """

    reads_hints = "resume_in_s", "is_last_turn"
    queues = 2

    def __init__(self, lateness: float = 2.0) -> None:
        if not 0 < lateness < math.inf:
            raise ValueError("lateness must be above 0")
        self.lateness = lateness

    def start(self) -> None:
        super().start()
        self._latest_turns: Recent[object, tuple[int, list[Run]]] = Recent()  # by agent: the request, and its runs
        self._releasing: tuple[int, list[Run]] = -1, []
        self._owners: Recent[Lane, tuple[int | None, int]] = Recent()  # its first conversation, and how far others went

    def on_admit(self, request: RequestInfo) -> None:
        super().on_admit(request)
        previous, runs = self._latest_turns.pop(_agent_of(request), (-1, []))
        for run in runs:
            if run.request == previous:
                self.set_deadline(run, run.time_s)

    def on_release(self, release: Release) -> None:
        super().on_release(release)
        self._releasing = release.request, []
        if (info := release.info).conversation is not None:
            self._latest_turns.put(_agent_of(info), self._releasing)

    def rank(self, run: Run) -> float:
        announcement = self.announcement_of(run)
        hints = {} if self._is_shared(run, announcement.conversation) else announcement.hints
        is_last, pause_s = hints.get("is_last_turn"), hints.get("resume_in_s")
        if is_last or not pause_s:
            run.queue, run.data = _OVERDUE, None
            return -math.inf if is_last else run.time_s
        if run.request == self._releasing[0]:
            self._releasing[1].append(run)
        due_s: float = announcement.from_s + pause_s
        run.queue = _AWAITED
        self.set_deadline(run, due_s)
        return -due_s

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        now_s = pool.now_s
        for run, due_s in self.overdue(now_s):
            pool.rerank(run, due_s, _OVERDUE)
        while blocks:
            run, furthest = first_candidate(pool, _OVERDUE, _AWAITED), pool.lowest(_AWAITED)
            if furthest and furthest is not run and -furthest.key - now_s > self.lateness * (now_s - run.key):
                run = furthest
            blocks -= evict_tail(pool, run, blocks)

    def _is_shared(self, run: Run, conversation: int | None) -> bool:
        """Whether several conversations have used the run, as they do a system prompt. No one's hint speaks for it."""
        known = self._owners.get(run.lane)
        owner, shared_end = known or (conversation, 0)
        if owner != conversation:
            shared_end = max(shared_end, run.hi)
        if known is None or owner != conversation:
            self._owners.put(run.lane, (owner, shared_end))
        return run.hi <= shared_end


def _agent_of(request: RequestInfo) -> object:
    """A subagent's turns go on beside those of its parent."""
    return request.conversation, request.attributes.get("subagent")
