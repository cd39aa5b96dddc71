"""The results of a comparison, in each of the shapes that users ask for."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from kvsim.results.metrics import NS_PER_MS, Metrics, Result
from kvsim.version import VERSION
from kvsim_traces.inspection import describe
from kvsim_traces.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

SCHEMA = 1
_TRAFFIC = "cpu_hit_tokens", "disk_hit_tokens", "swap_out_bytes", "swap_in_bytes", "disk_write_bytes", "disk_read_bytes"


class Comparison:
    """What `compare` returns: a row for each combination of settings."""

    def __init__(self, trace: Trace, results: list[Result]) -> None:
        self._results = results
        self._settings = [result.scenario.settings.plain() for result in results]
        self._values = {name: _distinct(row[name] for row in self._settings) for name in self._settings[0]}
        self._varied = [name for name, values in self._values.items() if len(values) > 1 and name != "policy"]
        limits = self._values["limit"]
        self._trace = trace.head(None if None in limits else max(limits))
        self._whole_trace = trace

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each simulation. FLOP counts are floats here, and exact in `to_dict`."""
        import pandas as pd

        rows = [{key: float(x) if key.startswith("flops_") else x for key, x in row.items()} for row in self._rows()]
        return pd.DataFrame(rows)

    @functools.cached_property
    def requests(self) -> pd.DataFrame:
        """A row for each request of each simulation, those of the warm-up included."""
        import pandas as pd

        frames = [pd.DataFrame(columns) for columns in self._request_columns()]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    @functools.cached_property
    def timeline(self) -> pd.DataFrame:
        """The pool and the queues of each serving simulation at even intervals, averaged over its replicas."""
        import pandas as pd

        frames = []
        for index, result in enumerate(self._results):
            if result.outcome and (samples := dict(result.outcome.timeline)):
                frames.append(pd.DataFrame(self._identity(index) | {"time_s": samples.pop("time_ns") / 1e9} | samples))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    @property
    def notes(self) -> list[str]:
        """What was assumed, and what to beware of."""
        notes = [*self._trace.origin.notes, *self._trace.origin.assumptions]
        for result in self._results:
            notes += result.scenario.notes + result.notes
        # Rows that give the same advice with other figures are told once.
        return list({note[:100]: note for note in reversed(_distinct(notes))}.values())[::-1]

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        config = {name: values if len(values) > 1 else values[0] for name, values in self._values.items()}
        return {
            "schema": SCHEMA,
            "kvsim": VERSION,
            "trace": describe(self._trace),
            "config": config | {"timing": "; ".join(_distinct(result.scenario.timing for result in self._results))},
            "results": self._rows(),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        from kvsim.results.tables import as_text

        return as_text(self.to_dict())

    def _labels(self, index: int) -> Metrics:
        return {name: self._settings[index][name] for name in self._varied}

    def _identity(self, index: int) -> Metrics:
        return {key: self._results[index].metrics[key] for key in ("policy", "capacity_blocks")} | self._labels(index)

    def _rows(self) -> list[Metrics]:
        rows = [
            {"policy": result.metrics["policy"]} | self._labels(index) | result.metrics
            for index, result in enumerate(self._results)
        ]
        if any("gpu_hit_tokens" in row for row in rows):  # beside rows with tiers, those without have zeros
            for row in rows:
                if "gpu_hit_tokens" not in row and "error" not in row:
                    row |= {"gpu_hit_tokens": row["hit_tokens"]} | dict.fromkeys(_TRAFFIC, 0)
        return rows

    def _request_columns(self) -> Iterable[dict[str, Any]]:
        for index, result in enumerate(self._results):
            if result.outcome is None:
                continue
            count = len(result.outcome.requests["hit_tokens"])
            columns = self._identity(index) | {
                "request": np.arange(count),
                "prompt_tokens": self._trace.prompt_tokens[:count],
            }
            for name, column in result.outcome.requests.items():
                if name.endswith("_ns"):
                    columns[name.removesuffix("_ns") + "_ms"] = np.where(column < 0, np.nan, column / NS_PER_MS)
                else:
                    columns[name] = column.astype(np.int64)
            yield columns


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))
