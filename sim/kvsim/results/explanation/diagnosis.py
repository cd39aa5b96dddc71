"""Why the prompt tokens of one simulation missed."""

import dataclasses
from dataclasses import dataclass

from kvsim.results.explanation.causes import CAUSES
from kvsim.results.goals.goals import NO_GOALS, Goals
from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.simulation.result import Result
from kvsim_base.notes import Note
from kvsim_traces.breaks import Break
from kvsim_traces.columns import SHOWS_NO_SHARING
from kvsim_traces.trace import Column, Trace

_FOR_LENGTHS_ALONE = (
    "Not known: only lengths were read, so every token looks new. For a log of text, pass --tokenizer MODEL."
)


@dataclass(frozen=True)
class Diagnosis:
    trace: Trace
    """All of it, also where the simulation had a limit."""
    result: Result
    missed_tokens: dict[str, Column]
    """By cause, for each request."""
    counted: slice
    """The requests after the warm-up."""
    breaks: list[Break] | None
    """None where the trace has neither token ids nor text."""
    request: Document | None
    notes: list[Note]
    goals: Goals = NO_GOALS

    def document(self) -> Document:
        hits, study = self.result.hits, Study(self.trace, [self.result], self.notes, self.goals).document()
        return study | {
            "prompt_tokens": hits.prompt_tokens,
            "hit_tokens": hits.hit_tokens,
            "missed_tokens": {name: int(column[self.counted].sum()) for name, column in self.missed_tokens.items()},
            "remedies": self._remedies(),
            "searched_for_breaks": self.breaks is not None,
            "breaks": list(map(_plain, self.breaks or ())),
            **({"request": self.request} if self.request else {}),
        }

    def _remedies(self) -> dict[str, str]:
        remedies = {name: cause.remedy(self.result.scenario) for name, cause in CAUSES.items()}
        if any(one.startswith(SHOWS_NO_SHARING) for one in self.trace.origin.assumptions):
            remedies["never_seen"] = _FOR_LENGTHS_ALONE
        return remedies


def _plain(found: Break) -> Document:
    return dataclasses.asdict(found) | {"example": list(found.example), "behind": list(found.behind)}
