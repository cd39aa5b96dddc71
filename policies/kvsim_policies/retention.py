from kvsim_policies.contract import Evictor
from kvsim_policies.run import Run
from kvsim_policies.support.hinted import HintedPolicy


class Retention(HintedPolicy):
    """The lowest priority goes first, and LRU decides within one. A priority lapses to `default` after its duration.

    It reads the hints `retention_priority` and `retention_s`, which counts from the request's end. A duration
    alone asks for `default` + 1. Unlike in the sources, a hint covers a whole request and no range of its tokens, and
    the latest request to release a block sets its priority.

    Source: TensorRT-LLM's `KvCacheRetentionConfig`, with its default of 35 out of 100, and vLLM's proposal 37003.
    """

    reads_hints = "retention_priority", "retention_s"

    def __init__(self, default: int = 35) -> None:
        self.default = default

    def rank(self, run: Run) -> float:
        announcement = self.announcement_of(run)
        hints = announcement.hints
        duration_s = hints.get("retention_s")
        self.set_deadline(run, None if duration_s is None else announcement.from_s + duration_s)
        return float(hints.get("retention_priority", self.default + (duration_s is not None)))

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        for run, _ in self.overdue(pool.now_s):
            pool.rerank(run, self.default)
        super().reclaim(pool, blocks)
