"""A request while it is being served, and the record that it leaves. Compiled."""

from typing import Final

from kvsim.cache.offload import Stay
from kvsim.cache.pool import BlockTable
from kvsim.cache.tier import Lease
from kvsim_traces.blocks import BlockedTrace, Lane, Request

NEVER: Final = -1


class Job:
    def __init__(self, request: Request) -> None:
        self.request = request.index
        self.tip = request.tip
        self.prompt_tokens = request.prompt_tokens
        self.final_tokens = self.prompt_tokens + max(request.output_tokens, 1)  # a prefill always emits
        self.tokens = self.prompt_tokens  # the prompt and the answer so far
        self.done = 0  # tokens that have KV, or get it in the step under way
        self.room = 0  # tokens that its blocks can take
        self.prefill_tokens = self.prompt_tokens  # what it had to compute or find at its latest admission
        self.matched_blocks = 0  # what it found then
        self.hold: BlockTable | None = None
        self.start_area: BlockTable | None = None  # its first blocks, once token eviction has left a gap after them
        self.dropped_tokens = 0
        self.admitted = False
        self.stay: Stay | None = None  # while it runs on a replica that has lower tiers
        self.swapped: Lease | None = None  # the host memory that holds its blocks while it waits

    @property
    def loading(self) -> bool:
        return self.stay is not None and self.stay.loading

    def open_hold(self, blocks: BlockedTrace) -> BlockTable:
        """Its hold, made when it first reaches the head of the queue: a long queue stays small."""
        if self.hold is None:
            path = self.tip.path()
            if not blocks.answers_recur:
                path.append(Lane(-1 - self.request, path[-1], self.prompt_tokens // blocks.block_size))
            self.hold = BlockTable(self.request, path, self.prompt_tokens)
        return self.hold


class Log:
    """What happened to each request. All replicas write to one log."""

    def __init__(self, requests: int) -> None:
        self.ended = 0  # finished or found unservable
        self.reports_ends = False
        self.just_ended: list[int] = []  # for closed loops, which empty the list
        self.arrival_ns = [NEVER] * requests
        self.admit_ns = [NEVER] * requests
        self.first_token_ns = [NEVER] * requests
        self.finish_ns = [NEVER] * requests
        self.hit_tokens = [0] * requests
        self.preemptions = [0] * requests
        self.resumed_hit_tokens = [0] * requests  # found again after a preemption
        self.recomputed_tokens = [0] * requests  # lost to a preemption, and not found again
        self.cpu_hit_tokens = [0] * requests  # these two are part of the hit tokens
        self.disk_hit_tokens = [0] * requests
        self.swaps = [0] * requests

    def end(self, request: int) -> None:
        self.ended += 1
        if self.reports_ends:
            self.just_ended.append(request)

    def columns(self, with_tiers: bool) -> dict[str, list[int]]:
        tiers = {"cpu_hit_tokens": self.cpu_hit_tokens, "disk_hit_tokens": self.disk_hit_tokens, "swaps": self.swaps}
        return {
            "hit_tokens": self.hit_tokens,
            "arrival_ns": self.arrival_ns,
            "admit_ns": self.admit_ns,
            "first_token_ns": self.first_token_ns,
            "finish_ns": self.finish_ns,
            "preemptions": self.preemptions,
            "resumed_hit_tokens": self.resumed_hit_tokens,
            "recomputed_tokens": self.recomputed_tokens,
        } | (tiers if with_tiers else {})
