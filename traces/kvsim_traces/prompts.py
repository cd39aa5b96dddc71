"""The tokens of a trace's prompts, for explaining where they part. They stay in the process that read them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsim_traces.wording import Wording

Tokens: TypeAlias = NDArray[np.int32]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prompts:
    """The lanes as they were read, each with its own tokens, so that a shared prefix is held once."""

    tokens: Tokens
    """Those of all lanes, one lane after another. A negative one stands for `unusual_ids[~token]`."""
    unusual_ids: Sequence[Any]
    lane_offset: list[int]
    lane_parent: list[int]
    lane_start: list[int]
    lane_scope: list[int]
    """Lanes of different scopes, such as models, share nothing."""
    wording: Wording | None
    row: NDArray[np.int64]
    """Each request's row in the ledger."""
    tip: NDArray[np.int64]
    known_tokens: NDArray[np.int64]
    """How many tokens of each request were read, its answer's included. 0 for a row that had none."""

    def take(self, requests: NDArray[np.int64] | slice) -> Self:
        columns: Any = {name: getattr(self, name)[requests] for name in ("row", "tip", "known_tokens")}
        return dataclasses.replace(self, **columns)

    def of(self, request: int, start: int = 0, end: int | None = None) -> Tokens:
        """Returns a range of a request's prompt, which is followed by its answer if the trace has that as tokens."""
        lane, known = self.tip.item(request), self.known_tokens.item(request)
        end = known if end is None else min(end, known)
        parts = []
        while end > start:
            first = max(self.lane_start[lane], start)
            if first < end:
                shift = self.lane_offset[lane] - self.lane_start[lane]
                parts.append(self.tokens[shift + first : shift + end])
                end = first
            lane = self.lane_parent[lane]
        return parts[0] if len(parts) == 1 else np.concatenate([self.tokens[:0], *reversed(parts)])

    def ids(self, tokens: Tokens) -> list[Any]:
        """Returns tokens as the reader gave them."""
        return [token if token >= 0 else self.unusual_ids[~token] for token in tokens.tolist()]

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Pickles as None: no simulation needs a user's words, so none travel to a worker or a file."""
        return type(None), ()
