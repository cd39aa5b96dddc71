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
        self.awaited_results: i64 = 0  # steps under way that will sample a token for it, since its latest admission
        self._trace = trace
        self._path: list[Lane] | None = None

    def path(self) -> list[Lane]:
        """An answer that no later prompt holds gets a lane of its own, which only this request can find again."""
        if self._path is None:
            path = self._path = self.request.tip.path()
            if not self._trace.answers_recur:
                path.append(Lane(-1 - self.request.index, path[-1], self.prompt_tokens // self._trace.block_size))
        return self._path
