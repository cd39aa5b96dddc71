"""The results of one sweep, and what tells its rows apart. Tables, plots, reports and baselines all start here."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from kvsim.config.version import VERSION
from kvsim.results.goals.figures import implied_figures
from kvsim.results.goals.goals import NO_GOALS, Goals
from kvsim.results.hints import derived_hints, hint_warnings
from kvsim.results.summaries.trace import notes_of
from kvsim.results.text.captions import Document
from kvsim.results.text.command import Values, command_line, values_in, without_defaults
from kvsim.results.text.tables import format_capacity
from kvsim.simulation.overload import COMFORTABLE_LOAD, OVERLOADED, overloaded
from kvsim.simulation.result import Impossible, Result
from kvsim.simulation.split import Split
from kvsim_base.notes import Level, Note
from kvsim_traces.inspection import describe
from kvsim_traces.trace import Column, Trace

SCHEMA = 1


class Study:
    """Holds a row for each point of a grid, whether it ran, failed or was impossible."""

    command_name = "compare"
    replaced_by_load: tuple[str, ...] = ("speedup",)
    """The flags that do not go with `--load`."""

    def __init__(
        self,
        trace: Trace,
        points: Sequence[Result | Impossible],
        notes: Iterable[Note] = (),
        goals: Goals = NO_GOALS,
        labelled: Collection[str] = (),
    ) -> None:
        """Rows are labelled with the settings that vary, and with those in `labelled` even if they do not."""
        self.points = points
        self.goals = goals
        self.results = [point for point in points if isinstance(point, Result)]
        self.succeeded = [result for result in self.results if result.error is None]
        self.whole_trace = trace
        self.split: Document | None = None
        """What `--by` adds to the document."""
        self.fitting: Study | None = None
        """If every row is overloaded on a fleet that the user did not choose: the same on one that fits."""
        self._sweep_notes = list(notes)
        self.values = values_in(point.settings for point in points)
        named = [name for name, values in self.values.items() if len(values) > 1 or name in labelled]
        self.varied = [name for name in named if name != "policy"]
        self.trace = trace.head(None if None in self.values["limit"] else max(self.values["limit"]))

    def labels(self, point: Result | Impossible) -> dict[str, Any]:
        """Returns a point's values of the settings that vary, other than the policy."""
        plain = point.settings.plain()
        return {name: plain[name] for name in self.varied}

    def setup(self, result: Result, without: str = "") -> str:
        """Puts a result's labels into words. The text is empty if only the policy varies."""
        labels = self.labels(result) | {"capacity": format_capacity(result.scenario.capacity_bytes)}
        words = [
            labels[name]
            if name in ("capacity", "router", "model", "gpu")
            else f"{name.replace('_', ' ')} {labels[name]}"
            for name in self.varied
            if name != without
        ]
        return ", ".join(map(str, words)).replace(" None", " none")

    def row(self, point: Result | Impossible) -> Document:
        figures = self.goals.row(self.whole_trace, point) if isinstance(point, Result) else point.flat()
        return self._identity(point) | figures

    def rows(self) -> list[Document]:
        rows = list(map(self.row, self.points))
        if any("gpu_hit_tokens" in row for row in rows):  # beside rows with tiers, those without have zeros
            for row in rows:
                if "error" not in row:
                    row |= implied_figures(row, ["gpu_hit_tokens"])
        return rows

    def add_split(self, split: Split, ceiling_tokens: Callable[[Result], Column]) -> None:
        """Gives each result that succeeded a row for each part. `result` is the index of its row in `rows`."""
        rows = []
        for index, point in enumerate(self.points):
            if isinstance(point, Result) and point.error is None:
                size = {key: value for key, value in point.flat().items() if key.startswith("capacity_")}
                whole = {"result": index} | self._identity(point) | size
                rows += [whole | row for row in split.rows(point, ceiling_tokens(point))]
        self.split = {"by": list(split.attributes), "split": rows}

    def notes(self) -> list[Note]:
        """Lists all that the user should be told. Only notes that are equal in every word are merged."""
        notes = [*notes_of(self.trace), *self._sweep_notes]
        notes += hint_warnings(self.trace, [result.settings for result in self.results])
        notes += self.goals.notes(self.succeeded, self.rows()) if self.goals.plain() else []
        for point in self.points:
            if isinstance(point, Impossible):
                notes.append(Note(point.error, Level.ERROR))
            else:
                notes += point.scenario.notes + point.notes
        return [told for note in distinct(notes) for told in (self._on_overload() if note == OVERLOADED else [note])]

    def command(self, **more: object) -> str:
        """Returns the command line that gives this study, with these flags too."""
        flags = self._flags() | ({"by": self.split["by"]} if self.split else {})
        if "load" in flags | more:
            flags = {name: values for name, values in flags.items() if name not in self.replaced_by_load}
        return command_line(self.command_name, self.whole_trace, flags, self.goals.plain() | more)

    def document(self) -> Document:
        config = {name: values if len(values) > 1 else values[0] for name, values in self.values.items()}
        timings = [result.scenario.timing for result in self.results if result.scenario.timing != "none"]
        clauses = distinct(clause for timing in timings for clause in timing.split("; "))
        return {
            "schema": SCHEMA,
            "kvsim": VERSION,
            "trace": describe(self.trace),
            "config": config | {"timing": "; ".join(clauses) or "none"},
            **self.goals.plain(),
            "results": self.rows(),
            **self._findings(),
            **(self.split or {}),
            "notes": [str(note) for note in self.notes()],
        }

    def _findings(self) -> Document:
        """Returns the keys that a kind of study adds to the document."""
        return {}

    def _flags(self) -> Values:
        return without_defaults(self.values)

    def _on_overload(self) -> list[Note]:
        is_general = all(result.is_overloaded for result in self.succeeded)
        which = "the setup is" if is_general else "the rows so marked are"
        fleet = "`kvsim plan --slo TARGETS` finds the fleet that this traffic needs."
        if not self.trace.duration_s:
            return [overloaded(which, f"They all arrive at once, so raise --replicas. {fleet}")]
        too_high = min((one.settings.load or math.inf for one in self.succeeded if one.is_overloaded), default=math.inf)
        load = COMFORTABLE_LOAD if too_high > COMFORTABLE_LOAD else too_high / 2
        slower = self.command(load=load).replace("\n", " && ")
        return [overloaded(which, f"To compare at a rate that the setup sustains, run `{slower}`. {fleet}")]

    def _identity(self, point: Result | Impossible) -> Document:
        hints = {"derived_hints": derived_hints(point.settings)} if any(self.values["hints"]) else {}
        return {"policy": point.settings.policy.label} | self.labels(point) | hints


def distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))
