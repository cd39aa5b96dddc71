"""`validate`, and what it returns."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from kvsim.analysis.validation.replay import check_fittable, replay_measured
from kvsim.api.comparison import Path
from kvsim.api.keywords import SingleRunKeywords, lists_keywords
from kvsim.api.single_run import SINGLE_RUN_OPTIONS, SingleRun
from kvsim.config.settings import SETTINGS
from kvsim.costs.host import Host
from kvsim.results.validation import tables
from kvsim.results.validation.agreement import Agreement
from kvsim_base.errors import InputError
from kvsim_base.files import check_writable, write_text
from kvsim_base.options import under_own_names

if TYPE_CHECKING:
    import pandas as pd


@lists_keywords(SINGLE_RUN_OPTIONS)
def validate(trace: object, *, fit: Path | bool | None = None, **settings: Unpack[SingleRunKeywords]) -> Validation:
    """Replays what a real server did, and sets its measured hit rate and latencies beside the simulated ones.

    The trace is a result of vLLM's or SGLang's benchmark, or any other whose requests have a `ttft_ms`, an `e2e_ms` or
    `cached_tokens`. The settings are those of `compare`, one value each, and describe the server. With `fit`, the
    host's parameters are learned from the trace: a path stores them for `host=`, and True only returns them.
    """
    experiment = ValidationRun(trace, under_own_names(settings, SETTINGS), fits=bool(fit))
    path = None if isinstance(fit, bool) else fit
    if path:
        check_writable(path, experiment.inputs)
    validation = experiment.replay()
    if path:
        validation.host.save(path)
    return validation


class ValidationRun(SingleRun):
    """A validation between the checking of its options and its run."""

    defaults: ClassVar = {"mode": "serving", "policy": "lru"}

    def __init__(self, trace: object, options: Mapping[str, object], fits: bool) -> None:
        if trace is None:
            raise InputError("no trace was named; give a file with a server's measurements")
        super().__init__(trace, options, "a validation")
        if fits:
            check_fittable(self.settings)
        self._fits = fits

    def replay(self) -> Validation:
        trace, notes = self.load()
        agreement = replay_measured(trace, self.settings, self._fits, self.shows_progress, notes)
        return Validation(dataclasses.replace(agreement, goals=self.goals), self.inputs)


class Validation:
    """What `validate` returns: a server's measurements beside their simulation, with the fitted host after a fit."""

    def __init__(self, agreement: Agreement, inputs: Iterable[str] = ()) -> None:
        self._agreement = agreement
        self._inputs = list(inputs)

    @property
    def host(self) -> Host:
        """The host that was simulated. Pass it as `host=` to any other function."""
        return self._agreement.pairing.result.settings.host

    @functools.cached_property
    def requests(self) -> pd.DataFrame:
        """A row for each request, with each reading as `measured_ttft_ms`, `simulated_ttft_ms` and so on."""
        import pandas as pd

        pairing, fit = self._agreement.pairing, self._agreement.fit
        lengths = {"prompt_tokens": pairing.trace.prompt_tokens, "output_tokens": pairing.trace.output_tokens}
        columns: dict[str, Any] = {"arrival_ms": 1000 * pairing.arrival_s, **lengths}
        for name, measured in pairing.measured.items():
            columns |= {f"measured_{name}": measured, f"simulated_{name}": pairing.simulated[name]}
        return pd.DataFrame(columns | ({"held_out": fit.held_out} if fit else {}))

    @property
    def notes(self) -> list[str]:
        """What was assumed, and what to beware of."""
        return list(self.to_dict()["notes"])

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--format json` prints."""
        return self._agreement.document()

    def report(self, path: Path) -> None:
        """Writes one self-contained HTML file with the tables and the plots."""
        from kvsim.results.validation.report import render_report

        check_writable(path, self._inputs)
        write_text(path, render_report(self._agreement))

    def __repr__(self) -> str:
        return tables.as_text(self.to_dict())

    def _repr_html_(self) -> str:
        return tables.as_html(self.to_dict())
