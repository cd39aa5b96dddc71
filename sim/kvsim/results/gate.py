"""A baseline beside fresh results: what moved, as text, Markdown, JSON or JUnit XML."""

import shlex
from dataclasses import dataclass
from fractions import Fraction

from kvsim.results.captions import Document, conventions, name_of
from kvsim.results.escaping import markdown_text, terminal_text
from kvsim.results.geometry import describe_changes, geometry_changes
from kvsim.results.grids import aligned, markdown_table

_RATES = {"hit rate": ("hit_tokens", "prompt_tokens"), "FLOPs saved": ("flops_saved", "flops_total")}


@dataclass(frozen=True)
class _Row:
    before: Document
    after: Document
    max_drop: Fraction

    @property
    def name(self) -> str:
        return name_of(self.before)

    def percents(self, rate: str) -> tuple[Fraction, ...]:
        """Returns the rate before and after. Fractions are exact, so that no tolerance is needed."""
        part, whole = _RATES[rate]
        return tuple(Fraction(100 * row.get(part, 0), row.get(whole) or 1) for row in (self.before, self.after))

    def change(self, rate: str) -> Fraction:
        before, after = self.percents(rate)
        return after - before

    @property
    def fault(self) -> str:
        falls = [
            f"{rate} fell {float(-self.change(rate)):.3g} points"
            for rate in _RATES
            if -self.change(rate) > self.max_drop
        ]
        return str(self.after["error"] or "the simulation failed") if "error" in self.after else " and ".join(falls)

    @property
    def geometry_changes(self) -> dict[str, list[int]]:
        return geometry_changes(self.before, self.after)

    @property
    def status(self) -> str:
        return "FAILED" if self.fault else "moved" if any(map(self.change, _RATES)) else "same"


class Check:
    """What `check` returns. It is true if the check passed."""

    def __init__(self, name: str, before: list[Document], after: Document, max_drop: float) -> None:
        self._name = name
        self._after = after
        self._max_drop = max_drop
        self._rows = [_Row(*pair, Fraction(str(max_drop))) for pair in zip(before, after["results"], strict=True)]

    @property
    def passed(self) -> bool:
        return not any(row.fault for row in self._rows)

    def assert_passed(self) -> None:
        """Raises an AssertionError with the table of what moved, unless the check passed. It is meant for pytest."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(repr(self))

    def to_dict(self) -> Document:
        results = [
            row.after
            | {"status": row.status.lower()}
            | {"hit_rate_change_points": float(row.change("hit rate"))}
            | {"flops_saved_change_points": float(row.change("FLOPs saved"))}
            | ({"geometry_changes": row.geometry_changes} if row.geometry_changes else {})
            for row in self._rows
        ]
        document = self._after | {"results": results, "passed": self.passed, "max_drop": self._max_drop}
        return document | {"corrections": lines} if (lines := self._corrections(self._rows)) else document

    def to_markdown(self) -> str:
        verdict, *faults = map(markdown_text, self._verdict())
        remarks = [f"- {line}" for line in [*faults, *map(markdown_text, conventions(self._after))]]
        return "\n".join([f"**{verdict}**", "", markdown_table(self._cells()), "", *remarks])

    def to_junit(self) -> str:
        from xml.etree import ElementTree

        failures = str(sum(bool(row.fault) for row in self._rows))
        name = terminal_text(self._name)
        suites = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(suites, "testsuite", name=name, tests=str(len(self._rows)), failures=failures)
        for row in self._rows:
            case = ElementTree.SubElement(suite, "testcase", classname="kvsim", name=terminal_text(row.name))
            if row.fault:
                message = ". ".join([row.fault, *(line.rstrip(".") for line in self._corrections([row]))])
                ElementTree.SubElement(case, "failure", message=terminal_text(message))
        ElementTree.indent(suites)
        return ElementTree.tostring(suites, "unicode") + "\n"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [*map(terminal_text, conventions(self._after)), "", aligned(self._cells()), ""]
        return "\n".join([*lines, *map(terminal_text, self._verdict())])

    def _verdict(self) -> list[str]:
        faults = [f"{row.name}: {row.fault}" for row in self._rows if row.fault]
        moved = sum(row.status != "same" for row in self._rows)
        counts = f"{len(faults)} of {len(self._rows)} rows" if faults else f"{moved} of {len(self._rows)} rows moved"
        rule = f"{self._name}, falls up to {self._max_drop:g} points allowed"
        return [f"{'Failed' if faults else 'Passed'}: {counts} ({rule}).", *faults, *self._corrections(self._rows)]

    def _corrections(self, rows: list[_Row]) -> list[str]:
        """Says how the model's geometry differs from the stored one. Rows with the same changes share a line."""
        names: dict[str, list[str]] = {}
        for row in rows:
            if changes := row.geometry_changes:
                capacity = row.after.get("capacity", self._after["config"]["capacity"])
                names.setdefault(describe_changes(changes, capacity is None), []).append(row.name)
        if not names:
            return []
        others = {text: f" and {len(same) - 1} more" if len(same) > 1 else "" for text, same in names.items()}
        return [
            *(f"For {same[0]}{others[text]}, {text}." for text, same in names.items()),
            "No policy can move these figures: kvsim now reads the model's geometry differently, or a model or GPU "
            f"file was edited. Accept that alone with `kvsim check {shlex.quote(self._name)} --update`, before you "
            "judge a change of policy.",
        ]

    def _cells(self) -> list[list[str]]:
        cells = [["run", *(title for rate in _RATES for title in (f"{rate}, was", "is", "points")), "status"]]
        for row in self._rows:
            cells.append([row.name])
            for rate in _RATES:
                cells[-1] += [*(f"{float(x):.2f}%" for x in row.percents(rate)), f"{float(row.change(rate)):+.2f}"]
            cells[-1].append(row.status)
        return cells
