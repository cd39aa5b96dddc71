"""The results of a comparison, in each of the shapes that users ask for."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from kvsim.analysis.load import on_a_fleet_that_fits
from kvsim.results.study import Study
from kvsim.results.text import tables
from kvsim.simulation.result import Result
from kvsim.simulation.split import shown_attributes
from kvsim.simulation.times import NS_PER_MS
from kvsim.sweep import Sweep, SweepOptions, in_forks, resumable
from kvsim_base.files import check_writable, write_text
from kvsim_traces.attributes import ABSENT, Attribute

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Path = str | os.PathLike[str]


class Comparison:
    """What `compare` and `curve` return: a row for each combination of settings."""

    def __init__(
        self, study: Study, sweep: Sweep | None = None, inputs: Iterable[str] = (), needs_fitting: bool = False
    ) -> None:
        self._study = study
        self._needs_fitting = needs_fitting
        self._running = sweep.running if sweep else SweepOptions()
        self._inputs = list(inputs)

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each simulation. FLOP counts are floats here, and exact in `to_dict`."""
        return as_frame(self._study.rows())

    @functools.cached_property
    def split(self) -> pd.DataFrame:
        """With `by`: a row for each simulation and each value of the attribute. `result` is its row in `summary`."""
        return as_frame((self._study.split or {}).get("split", []))

    @functools.cached_property
    def requests(self) -> pd.DataFrame:
        """A row for each request of each simulation, those of the warm-up included, with its attributes."""
        attributes = {name: _as_array(found) for name, found in shown_attributes(self._study.trace).items()}
        return _joined(self._request_columns(result, attributes) for result in self._study.succeeded)

    @functools.cached_property
    def timeline(self) -> pd.DataFrame:
        """The pool and the queues of each serving simulation at even intervals, averaged over its replicas."""
        samples = [(r, dict(r.outcome.timeline)) for r in self._study.results if r.outcome and r.outcome.timeline]
        return _joined(self._identity(r) | {"time_s": columns.pop("time_ns") / 1e9} | columns for r, columns in samples)

    @property
    def sizing(self) -> pd.DataFrame:
        """From `curve` with a `target`: the capacity that each policy needs."""
        import pandas as pd

        return pd.DataFrame(self.to_dict().get("sizing", []))

    @property
    def notes(self) -> list[str]:
        """What was assumed, and what to beware of."""
        return [str(note) for note in self._study.notes()]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--format json` prints."""
        return self._study.document()

    def plot(self, kind: str | None = None, path: Path | None = None) -> Figure:
        """Draws one of the report's plots, by default that of hit rates. A path saves it, as PNG, SVG or PDF."""
        from kvsim.results.plots import chart, plots

        if path is not None:
            check_writable(path, self._inputs)
        figure = plots.Plots(self._study).draw(kind)
        if path is not None:
            chart.save(figure, path)
        return figure

    @resumable()
    def report(self, path: Path) -> None:
        """Writes one self-contained HTML file. It runs what it lacks for its answer: LRU, the bound and curves."""
        from kvsim.analysis.report import conclude
        from kvsim.results.report.report import render_report

        check_writable(path, self._inputs)
        self._add_fitting()
        conclusions = conclude(self._study, Sweep(self._study.whole_trace, self._running))
        write_text(path, render_report(self._study, conclusions, functools.partial(in_forks, jobs=self._running.jobs)))

    def save_baseline(self, path: Path) -> None:
        """Stores the settings and the results for `check`."""
        from kvsim.results.gate.baseline import save_baseline

        check_writable(path, self._inputs)
        save_baseline(self._study, path)

    def __repr__(self) -> str:
        return self._render("table")

    def _repr_html_(self) -> str:
        return tables.as_html(self._for_people())

    def _render(self, format: str) -> str:
        return tables.RENDERERS[format](self.to_dict() if format in ("json", "csv") else self._for_people())

    def _for_people(self) -> dict[str, Any]:
        """Returns the document, and under `fitting` that of a fleet that fits, where the study needs one."""
        self._add_fitting()
        return self.to_dict() | ({"fitting": self._study.fitting.document()} if self._study.fitting else {})

    def _add_fitting(self) -> None:
        """It takes further simulations, so it waits until a table or a report asks."""
        if self._needs_fitting:
            self._study.fitting = on_a_fleet_that_fits(Sweep(self._study.whole_trace, self._running), self._study)
            self._needs_fitting = False

    def _identity(self, result: Result) -> dict[str, Any]:
        identity = {"policy": result.settings.policy.label, "capacity_blocks": result.scenario.capacity_blocks}
        return identity | self._study.labels(result)

    def _request_columns(self, result: Result, attributes: dict[str, Any]) -> dict[str, Any]:
        count = len(result.requests["hit_tokens"])
        columns = self._identity(result)
        columns |= {"request": np.arange(count), "prompt_tokens": self._study.trace.prompt_tokens[:count]}
        for name, column in result.requests.items():
            if name.endswith("_ns"):
                columns[name.removesuffix("_ns") + "_ms"] = np.where(column < 0, np.nan, column / NS_PER_MS)
            else:
                columns[name] = column.astype(np.int64)
        return columns | {name: values[:count] for name, values in attributes.items()}


def _as_array(attribute: Attribute) -> Any:
    """Whole numbers stay whole where some requests have none."""
    import pandas as pd

    if attribute.is_text or attribute.is_decimal:
        return np.array(attribute.values(), object if attribute.is_text else float)
    return pd.arrays.IntegerArray(attribute.column, attribute.column == ABSENT)


def as_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame([{key: float(x) if key.startswith("flops_") else x for key, x in r.items()} for r in rows])


def _joined(tables: Iterable[dict[str, Any]]) -> pd.DataFrame:
    import pandas as pd

    frames = list(map(pd.DataFrame, tables))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
