"""A baseline beside fresh results: what moved, as text, Markdown, JSON or JUnit XML."""

import shlex
from dataclasses import asdict

from kvsim.results.gate.geometry import describe_changes
from kvsim.results.gate.limits import ANY_POINTS, Limits
from kvsim.results.gate.moves import Move
from kvsim.results.gate.provenance import Changes
from kvsim.results.gate.row import RATES, Row
from kvsim.results.goals.slo import read_slo
from kvsim.results.text.captions import Document, conventions, first_and_rest
from kvsim.results.text.escaping import markdown_text, terminal_text
from kvsim.results.text.grids import aligned, markdown_table


class Check:
    """What `check` returns. It is true if the check passed."""

    def __init__(
        self, name: str, before: list[Document], after: Document, limits: Limits, changes: Changes, accepts: bool
    ) -> None:
        self._name = name
        self._after = after
        self._limits = limits
        self._changes = changes
        self._accepts = accepts
        slo = read_slo(after["slo"]) if "slo" in after else None
        self._rows = [Row(old, new, limits, slo, accepts) for old, new in zip(before, after["results"], strict=True)]

    @property
    def passed(self) -> bool:
        return not any(row.fault for row in self._rows)

    def assert_passed(self) -> None:
        """Raises an AssertionError with the table of what moved, unless the check passed. It is meant for pytest."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(repr(self))

    def to_dict(self) -> Document:
        named = self._limits.named
        document = self._after | {
            "results": [row.to_dict() for row in self._rows],
            "passed": self.passed,
            "max_drop": ANY_POINTS if self._accepts else self._limits.points,
            "limits": [f"{limit.flag} {limit}" for limit in named],
            "changed": asdict(self._changes),
            "remarks": self._remarks(self._rows),
        }
        return document | {"corrections": lines} if (lines := self._corrections(self._rows)) else document

    def to_markdown(self) -> str:
        verdict, *faults = map(markdown_text, self._verdict())
        remarks = [f"- {line}" for line in [*faults, *map(markdown_text, conventions(self._after))]]
        return "\n\n".join([f"**{verdict}**", *map(markdown_table, self._tables()), "\n".join(remarks)])

    def to_junit(self) -> str:
        from xml.etree import ElementTree

        failures = str(sum(bool(row.fault) for row in self._rows))
        name = terminal_text(self._name)
        suites = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(suites, "testsuite", name=name, tests=str(len(self._rows)), failures=failures)
        for row in self._rows:
            case = ElementTree.SubElement(suite, "testcase", classname="kvsim", name=terminal_text(row.name))
            remarks = [*self._corrections([row]), *self._remarks([row])]
            if row.fault:
                message = ". ".join([row.fault, *(line.rstrip(".") for line in remarks)])
                ElementTree.SubElement(case, "failure", message=terminal_text(message))
            if row.moves:
                lines = [*(f"{move}: {move.status}" for move in row.moves), *remarks]
                ElementTree.SubElement(case, "system-out").text = "\n".join(map(terminal_text, lines))
        ElementTree.indent(suites)
        return ElementTree.tostring(suites, "unicode") + "\n"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        opening = "\n".join(map(terminal_text, conventions(self._after)))
        closing = "\n".join(map(terminal_text, self._verdict()))
        return "\n\n".join([opening, *map(aligned, self._tables()), closing])

    def _verdict(self) -> list[str]:
        faults = [f"{row.name}: {row.fault}" for row in self._rows if row.fault]
        moved = sum(row.status != "same" for row in self._rows)
        counts = f"{len(faults)} of {len(self._rows)} rows" if faults else f"{moved} of {len(self._rows)} rows moved"
        verdict = f"{'Failed' if faults else 'Passed'}: {counts} ({self._name}, {self._rule()})."
        return [verdict, *faults, *self._corrections(self._rows), *self._remarks(self._rows)]

    def _rule(self) -> str:
        if self._accepts:
            return "any change accepted"
        points = [f"falls up to {self._limits.points:g} points"] if self._limits.points < ANY_POINTS else []
        named = [f"{limit.metric} {limit.wording}" for limit in self._limits.named]
        return f"{', '.join([*points, *named]) or 'any fall'} allowed"

    def _remarks(self, rows: list[Row]) -> list[str]:
        """Tells of what did not fail the check and should be known, and of whose change moved the results."""
        lines = []
        if missed := [(row, move) for row in rows for move in row.targets if move.status.endswith("missed")]:
            lines.append(f"A target that the baseline did not meet fails nothing: {_first_of(missed)}.")
        if self._accepts:  # the rest is advice on whether to accept
            return lines
        if risen := [(row, move) for row in rows for move in row.unguarded if move.status == "rose"]:
            flag = ",".join(dict.fromkeys(f"{move.metric}=10%" for _, move in risen))
            lines.append(f"Latency rose: {_first_of(risen)}. To fail on that, pass --max-rise {flag}.")
        if any(row.status != "same" or row.geometry_changes for row in rows if "error" not in row.after):
            lines.append(self._changes.explain(self._name))
        return lines

    def _corrections(self, rows: list[Row]) -> list[str]:
        """Says how the model's geometry differs from the stored one. Rows with the same changes share a line."""
        names: dict[str, list[str]] = {}
        for row in rows:
            if changes := row.geometry_changes:
                capacity = row.after.get("capacity", self._after["config"]["capacity"])
                names.setdefault(describe_changes(changes, capacity is None), []).append(row.name)
        if not names:
            return []
        return [
            *(f"For {first_and_rest(same)}, {text}." for text, same in names.items()),
            "No policy can move these figures: kvsim now reads the model's geometry differently, or a model or GPU "
            f"file was edited. Accept that alone with `kvsim check {shlex.quote(self._name)} --update`, before you "
            "judge a change of policy.",
        ]

    def _tables(self) -> list[list[list[str]]]:
        rates = ["run", *(title for rate in RATES for title in (f"{rate}, was", "is", "points")), "status"]
        tables = [[rates, *(row.cells() for row in self._rows)]]
        if moves := [[row.name, *move.cells()] for row in self._rows for move in row.moves]:
            tables.append([["run", "metric", "was", "is", "change", "rule", "status"], *moves])
        return tables


def _first_of(moves: list[tuple[Row, Move]]) -> str:
    row, move = moves[0]
    return f"for {row.name}, {move}" + (f", and {len(moves) - 1} more in the table" if len(moves) > 1 else "")
