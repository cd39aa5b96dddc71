"""A request while it is being served. Compiled."""

from mypy_extensions import i64, mypyc_attr

from kvsim.cache.sequence import Sequence
from kvsim_traces.blocks import BlockedTrace, Lane, Request


@mypyc_attr(acyclic=True)
class Job(Sequence):
    """A sequence, with what a scheduler keeps of it."""

    def __init__(self, request: Request, arrival_ns: int, trace: BlockedTrace) -> None:
        super().__init__(request, arrival_ns)
        self.final_tokens: i64 = request.prompt_tokens + max(request.output_tokens, 1)  # a prefill always emits
        self.was_admitted = False
        self.is_running = False
        self.is_prefilling = True  # none of its grants since it was admitted has sampled a token
        self.front_end_ns = 0  # how much later than the engine its client sees a token
        self.rank = 0.0  # in a queue that is sorted
        self.last_step: i64 = -1  # the number of the latest step that granted it tokens
        self.drafts: i64 = 0  # the draft tokens that it has ready for its next step

        # What is in flight for it: planned, and not yet completed.
        self.awaited_samples: i64 = 0  # steps that will bring it a token
        self.awaited_drafts: i64 = 0  # the drafts that those steps verify
        self.awaited_chunks: i64 = 0  # steps that end in the middle of its prefill
        self._trace = trace
        self._path: list[Lane] | None = None

    def is_in_flight(self) -> bool:
        return self.awaited_samples + self.awaited_chunks > 0

    def has_finished(self) -> bool:
        return self.tokens == self.final_tokens

    def expected_tokens(self) -> i64:
        """Its length once the steps in flight have ended, if all their drafts are accepted."""
        return self.tokens + self.awaited_samples + self.awaited_drafts

    def path(self) -> list[Lane]:
        if self._path is None:
            self._path = self._trace.path_with_answer(self.request)
        return self._path
