"""A request while it is being served, and the record that it leaves. Compiled."""

from typing import Final

from kvsim.cache.pool import Hold
from kvsim_traces.blocks import Blocks, Lane

NEVER: Final = -1


class Job:
    def __init__(self, request: int, blocks: Blocks) -> None:
        self.request = request
        self.prompt_tokens = blocks.prompt_tokens[request]
        self.final_tokens = self.prompt_tokens + max(blocks.output_tokens[request], 1)  # a prefill always emits
        self.tokens = self.prompt_tokens  # the prompt and the answer so far
        self.done = 0  # tokens that have KV, or get it in the step under way
        self.room = 0  # tokens that its blocks can take
        self.prefill_tokens = self.prompt_tokens  # what it had to compute or find at its latest admission
        self.matched_blocks = 0  # what it found then
        self.hold: Hold | None = None
        self.start_area: Hold | None = None  # its first blocks, once token eviction has left a gap after them
        self.dropped_tokens = 0
        self.admitted = False

    def open_hold(self, blocks: Blocks) -> Hold:
        """Its hold, made when it first reaches the head of the queue: a long queue stays small."""
        if self.hold is None:
            path = blocks.path(self.request)
            if not blocks.answers_recur:
                path.append(Lane(-1 - self.request, path[-1], self.prompt_tokens // blocks.block_size))
            self.hold = Hold(self.request, path, self.prompt_tokens)
        return self.hold


class Log:
    """What happened to each request. All replicas write to one log."""

    def __init__(self, requests: int) -> None:
        self.ended = 0  # finished or found unservable
        self.arrival_ns = [NEVER] * requests
        self.admit_ns = [NEVER] * requests
        self.first_token_ns = [NEVER] * requests
        self.finish_ns = [NEVER] * requests
        self.hit_tokens = [0] * requests
        self.preemptions = [0] * requests
        self.resumed_hit_tokens = [0] * requests  # found again after a preemption
        self.recomputed_tokens = [0] * requests  # lost to a preemption, and not found again

    def columns(self) -> dict[str, list[int]]:
        return {
            "hit_tokens": self.hit_tokens,
            "arrival_ns": self.arrival_ns,
            "admit_ns": self.admit_ns,
            "first_token_ns": self.first_token_ns,
            "finish_ns": self.finish_ns,
            "preemptions": self.preemptions,
            "resumed_hit_tokens": self.resumed_hit_tokens,
            "recomputed_tokens": self.recomputed_tokens,
        }
