"""All that one validation found, and its JSON document."""

from dataclasses import dataclass

from kvsim.results.goals.goals import NO_GOALS, Goals
from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.results.validation.pairing import Mask, Pairing
from kvsim_base.notes import Note

SCHEMA = 1


@dataclass(frozen=True, eq=False)
class Fit:
    """What a fit of the host started from, and which requests it was not shown."""

    unfitted: Pairing
    held_out: Mask


@dataclass(frozen=True, eq=False)
class Agreement:
    """How far a simulation agrees with a server. After a fit, `pairing` is with the fitted host."""

    pairing: Pairing
    fit: Fit | None
    hits_are_copied: bool
    """Whether the simulation was made to hit where the server did, so that its hit rate checks nothing."""
    notes: list[Note]
    goals: Goals = NO_GOALS

    def document(self) -> Document:
        study = Study(self.pairing.trace, [self.pairing.result], self.notes, self.goals)
        simulation = study.document()
        return {
            "schema": SCHEMA,
            **{key: simulation[key] for key in ("kvsim", "trace", "config", "results")},
            **self.goals.plain(),
            "figures": self.pairing.figures(),
            "hits_are_copied": self.hits_are_copied,
            "fit": self.fit and self._fit_document(self.fit),
            "notes": simulation["notes"],
        }

    def _fit_document(self, fit: Fit) -> Document:
        sides = {"unfitted": fit.unfitted, "fitted": self.pairing}
        return {
            "host": {name: pairing.result.settings.host.parameters() for name, pairing in sides.items()},
            "fitted_requests": int((self.pairing.counted & ~fit.held_out).sum()),
            "held_out_requests": int(fit.held_out.sum()),
            "held_out": {name: pairing.figures(fit.held_out) for name, pairing in sides.items()},
        }
