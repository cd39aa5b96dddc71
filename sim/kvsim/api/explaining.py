"""`explain`, and what it returns."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from kvsim.analysis.explanation.explain import simulate_and_diagnose
from kvsim.api.keywords import SingleRunKeywords, lists_keywords
from kvsim.api.single_run import SINGLE_RUN_OPTIONS, SingleRun
from kvsim.config.settings import SETTINGS
from kvsim.results.explanation import tables
from kvsim.results.explanation.diagnosis import Diagnosis
from kvsim_base.options import Option, integer, under_own_names

if TYPE_CHECKING:
    import pandas as pd

REQUEST = Option("request", None, integer(0), "Explain this request, counted from 0 in order of arrival.", "Explain")


@lists_keywords(SINGLE_RUN_OPTIONS)
def explain(trace: object = None, *, request: int | None = None, **settings: Unpack[SingleRunKeywords]) -> Explanation:
    """Says why prompt tokens missed the cache, what would win them back, and where prompts part needlessly.

    The trace and the settings are those of `compare`, one value each, and the policy is LRU unless you name another.
    With `request`, it also follows that request: what it matched, and when and for whom its blocks were evicted.
    """
    return explained(trace, REQUEST.read(request), under_own_names(settings, SETTINGS))


def explained(trace: object, request: int | None, options: Mapping[str, object]) -> Explanation:
    experiment = SingleRun(trace, options, "an explanation")
    loaded, notes = experiment.load()
    diagnosis = simulate_and_diagnose(loaded, experiment.settings, request, experiment.shows_progress, notes)
    return Explanation(dataclasses.replace(diagnosis, goals=experiment.goals))


class Explanation:
    """What `explain` returns: the missed tokens of one simulation by cause, and the breaks in its prompts."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis = diagnosis

    @property
    def missed_tokens(self) -> dict[str, int]:
        """By cause. With the hit tokens they add up to the prompt tokens."""
        return dict(self.to_dict()["missed_tokens"])

    @property
    def breaks(self) -> list[dict[str, Any]]:
        """The places where prompts part and then agree again, with the one that costs the most tokens first."""
        return list(self.to_dict()["breaks"])

    @functools.cached_property
    def requests(self) -> pd.DataFrame:
        """A row for each request, those of the warm-up included, with its missed tokens in a column for each cause."""
        import pandas as pd

        found = self._diagnosis
        trace = found.trace.head(found.result.settings.limit)
        known = {"prompt_tokens": trace.prompt_tokens, "hit_tokens": found.result.requests["hit_tokens"]}
        return pd.DataFrame({"request": range(len(trace)), **known, **found.missed_tokens})

    @property
    def notes(self) -> list[str]:
        """What was assumed, and what to beware of."""
        return list(self.to_dict()["notes"])

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--format json` prints."""
        return self._diagnosis.document()

    def __repr__(self) -> str:
        return tables.as_text(self.to_dict())

    def _repr_html_(self) -> str:
        return tables.as_html(self.to_dict())
