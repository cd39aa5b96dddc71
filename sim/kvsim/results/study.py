"""The results of one sweep, and what tells its rows apart. Tables, plots, reports and baselines all start here."""

from collections.abc import Iterable
from typing import Any

from kvsim.config.version import VERSION
from kvsim.results.captions import Document
from kvsim.results.tables import format_capacity
from kvsim.results.trace_summary import notes_of
from kvsim.simulation.metrics import Metrics, Result
from kvsim.sweep import Sweep
from kvsim_base.notes import Note
from kvsim_traces.inspection import describe

SCHEMA = 1
_TRAFFIC = "cpu_hit_tokens disk_hit_tokens swap_out_bytes swap_in_bytes disk_write_bytes disk_read_bytes"


class Study:
    def __init__(self, sweep: Sweep, results: list[Result]) -> None:
        self.results = results
        self.whole_trace = sweep.runner.trace
        self.running = sweep.running
        self.sizing: Document | None = None
        """What `curve` adds to the document."""
        self._sweep_notes = list(sweep.notes)
        plain = [result.scenario.settings.plain() for result in results]
        self.values = {name: distinct(row[name] for row in plain) for name in plain[0]}
        self.varied = [name for name, values in self.values.items() if len(values) > 1 and name != "policy"]
        self.trace = self.whole_trace.head(None if None in self.values["limit"] else max(self.values["limit"]))

    @property
    def succeeded(self) -> list[Result]:
        return [result for result in self.results if result.outcome]

    def labels(self, result: Result) -> Metrics:
        """Its values of the settings that vary, other than the policy."""
        plain = result.scenario.settings.plain()
        return {name: plain[name] for name in self.varied}

    def setup(self, result: Result, without: str = "") -> str:
        """The same in words; empty if only the policy varies."""
        labels = self.labels(result) | {"capacity": format_capacity(result.scenario.capacity_bytes)}
        words = [
            labels[name]
            if name in ("capacity", "router", "model", "gpu")
            else f"{name.replace('_', ' ')} {labels[name]}"
            for name in self.varied
            if name != without
        ]
        return ", ".join(words).replace(" None", " none")

    def rows(self) -> list[Metrics]:
        rows = [{"policy": r.metrics["policy"]} | self.labels(r) | r.metrics for r in self.results]
        if any("gpu_hit_tokens" in row for row in rows):  # beside rows with tiers, those without have zeros
            for row in rows:
                if "gpu_hit_tokens" not in row and "error" not in row:
                    row |= {"gpu_hit_tokens": row["hit_tokens"]} | dict.fromkeys(_TRAFFIC.split(), 0)
        return rows

    def notes(self) -> list[Note]:
        """Lists all that the user should be told. Only notes that are equal in every word are merged."""
        notes = [*notes_of(self.trace), *self._sweep_notes]
        for result in self.results:
            notes += result.scenario.notes + result.notes
        return distinct(notes)

    def document(self) -> Document:
        config = {name: values if len(values) > 1 else values[0] for name, values in self.values.items()}
        timings = distinct(result.scenario.timing for result in self.results if result.scenario.timing != "none")
        return {
            "schema": SCHEMA,
            "kvsim": VERSION,
            "trace": describe(self.trace),
            "config": config | {"timing": "; ".join(timings) or "none"},
            "results": self.rows(),
            **(self.sizing or {}),
            "notes": [str(note) for note in self.notes()],
        }


def distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))
