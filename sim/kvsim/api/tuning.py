"""`tune`, and what it returns."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from kvsim.analysis.load import at_its_load
from kvsim.analysis.tuning.search import SearchOptions, tune_policy
from kvsim.analysis.tuning.space import Space
from kvsim.api.comparing import COMPARE_OPTIONS
from kvsim.api.comparison import Comparison
from kvsim.api.experiment import Experiment
from kvsim.api.keywords import CompareKeywords, lists_keywords
from kvsim.config.settings import SETTINGS
from kvsim.results import tuning
from kvsim.results.text import tables
from kvsim.sweep import resumable
from kvsim_base.errors import InputError, require
from kvsim_base.options import build, options_of, under_own_names

if TYPE_CHECKING:
    import pandas as pd

SEARCH_OPTIONS = options_of(SearchOptions)


@lists_keywords(COMPARE_OPTIONS)
def tune(
    trace: object = None,
    space: str | None = None,
    *,
    trials: int = SearchOptions.trials,
    fit_share: float = SearchOptions.fit_share,
    metric: str = SearchOptions.metric,
    executor: Any = None,
    **settings: Unpack[CompareKeywords],
) -> Tuning:
    """Searches a policy's options on the first part of a trace, and tests the best on the rest.

    `space`, or `policy`, is a policy with ranges or choices in place of values, as in "flop-efficiency:alpha=0..8".
    The other settings are those of `compare`, one value each. It needs the extra `tune`.
    """
    options = {"policy": space, **under_own_names(settings, SETTINGS)}
    return tuned(trace, options | {"trials": trials, "fit_share": fit_share, "metric": metric}, executor)


@resumable()
def tuned(trace: object, options: Mapping[str, object], executor: Any = None) -> Tuning:
    require("optuna", "tune", "tuning")
    search = build(SearchOptions, {name: value for name, value in options.items() if name in SEARCH_OPTIONS})
    space = Space(options.get("policy") or "")
    rest = {name: value for name, value in options.items() if name not in SEARCH_OPTIONS}
    return _TuningExperiment(trace, rest | {"policy": space.first_label}, executor).search(space, search)


class _TuningExperiment(Experiment):
    def search(self, space: Space, options: SearchOptions) -> Tuning:
        if len(self._grid) > 1:
            raise InputError("tuning is for one setup; give each setting one value")
        sweep = self._sweep()
        running, sweep.running = sweep.running, dataclasses.replace(sweep.running, progress=False)  # one bar is enough
        found = tune_policy(sweep, at_its_load(sweep, self._grid[0]), space, options, running.progress)
        found.test.goals = self.goals
        return Tuning(found, Comparison(found.test, sweep, self.inputs))


class Tuning:
    """What `tune` returns: the best options that the search found, and how they do on requests that it has not seen."""

    def __init__(self, found: tuning.Tuned, comparison: Comparison) -> None:
        self._found = found
        self.policy = found.best.policy
        """The policy with the best options. Pass it to `compare`, or to `kvsim deploy`."""
        self.comparison = comparison
        """LRU, the policy's defaults and `policy`, on the rest of the trace."""

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with its options and its value of the metric on the first part of the trace."""
        import pandas as pd

        found = self._found
        return pd.DataFrame({"policy": one.policy, **one.options, found.metric: one.value} for one in found.trials)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--format json` prints."""
        return self._found.document()

    def __repr__(self) -> str:
        return tuning.as_text(self.to_dict())

    def _repr_html_(self) -> str:
        document = self.to_dict()
        return f"<p>{html.escape(' '.join(tuning.verdict(document)))}</p>{tables.as_html(document)}"
