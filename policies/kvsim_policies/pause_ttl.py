import math
from dataclasses import dataclass

from kvsim_policies.contract import Evictor
from kvsim_policies.run import Release, Run
from kvsim_policies.support.deadlines import DeadlinePolicy
from kvsim_policies.support.pauses import PauseLengths, Turnover
from kvsim_policies.support.recent import Recent
from kvsim_traces.blocks import Lane

_MOST_KINDS = 64
_EXPIRED, _LIVING = range(2)


@dataclass(slots=True)
class _Pause:
    request: int
    lengths: PauseLengths
    middle: int
    """Of the blocks on its prompt's last lane. A request that goes beyond it continues the prompt."""
    start_s: float = math.inf


class PauseTtl(DeadlinePolicy):
    """Expired blocks go first, and then LRU. The time to live is learned for each stop reason and kind of request.

    It needs no hints. The time is the one that gains most on the pauses seen so far, where a hit is worth holding its
    blocks for `worth` turnovers of the cache. Unlike in Continuum, living blocks give way to any request that needs
    room, pauses are told apart by no tool's name, and the order of the waiting requests is left alone.

    Source: after Continuum, arXiv:2511.02230.
    """

    reads_hints = ()
    queues = 2

    def __init__(self, worth: float = 2.0) -> None:
        if not 0 <= worth < math.inf:
            raise ValueError("worth must be 0 or more")
        self.worth = worth

    def start(self) -> None:
        super().start()
        self._turnover = Turnover(self.context.capacity_blocks)
        self._lengths: Recent[tuple[str | None, str | None], PauseLengths] = Recent(_MOST_KINDS)
        self._pauses: Recent[Lane, _Pause] = Recent()
        self._ttl_s: Recent[int, float] = Recent()
        self._beginning: _Pause | None = None

    def on_store(self, run: Run) -> None:
        self._turnover.stored_blocks += run.blocks

    def on_release(self, release: Release) -> None:
        info = release.info
        kind = release.stop_reason, info.kind
        lengths = self._lengths.get(kind) or PauseLengths()
        self._lengths.put(kind, lengths)
        end = release.prompt_tokens // self.context.block_size
        lanes = [lane for lane in release.path if lane.first < end]
        if lanes:
            self._end_pause(release.request, info.time_s, lanes, end)
            self._beginning = _Pause(release.request, lengths, (lanes[-1].first + end) // 2)
            self._pauses.put(lanes[-1], self._beginning)
            lengths.begin()
        self._ttl_s.put(release.request, lengths.choose_ttl_s(self.worth * self._turnover.seconds))

    def rank(self, run: Run) -> float:
        if self._beginning:  # a release does not say what time it is
            self._beginning.start_s, self._beginning = run.time_s, None
            self._turnover.advance(run.time_s)
        ttl_s = self._ttl_s.get(run.request)
        if ttl_s is None:  # a window or a state of a request that still runs, which must not go before the rest
            ttl_s = max((lengths.ttl_s for lengths in self._lengths.values()), default=0.0)
        run.queue = _LIVING
        self.set_deadline(run, run.time_s + ttl_s)
        return 0.0

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        for run, expiry_s in self.overdue(pool.now_s):
            pool.rerank(run, expiry_s, _EXPIRED)
        super().reclaim(pool, blocks)

    def _end_pause(self, request: int, arrival_s: float, lanes: list[Lane], end: int) -> None:
        """Ends the pause after the longest prompt that this request continues."""
        for lane in reversed(lanes):
            if (pause := self._pauses.get(lane)) and end > pause.middle:
                del self._pauses[lane]
                if pause.request == request:  # it was only preempted
                    pause.lengths.cancel()
                else:
                    pause.lengths.end(arrival_s - pause.start_s)
                return
            end = lane.first
