"""Finds the single calls in Codex's reports of usage, which repeat, and which two kinds of event both make."""

from typing import Annotated, ClassVar, NamedTuple, TypeAlias

import msgspec

from kvsim_traces.reading.rows import Record, Row, to_row

_Sum: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]


class Counts(NamedTuple):
    input_tokens: int = 0
    """It includes the cached tokens, as the output includes reasoning."""
    cached_input_tokens: int = 0
    output_tokens: int = 0


class Report(Row):
    """The usage of the last call, and the sum of all calls so far."""

    FALLBACKS: ClassVar = {"last_token_usage": ["usage"], "total_token_usage": ["thread_token_usage"]}
    last_token_usage: Record | None = None
    total_token_usage: Record | None = None


class _CountsRow(Row):
    input_tokens: _Sum
    cached_input_tokens: _Sum = 0
    output_tokens: _Sum = 0


class RunningSum:
    """Follows the reports of one session."""

    def __init__(self) -> None:
        self.total: Counts | None = None
        """As the last report gave it."""
        self._totals: dict[str, Counts] = {}  # by the kind of event, as their sums drift apart
        self._last_kind, self._last_call = "", Counts()

    def new_call(self, kind: str, report: Report) -> Counts | None:
        """Returns the counts of the call that a report tells of, or None if it tells of none that is new."""
        total, call = _counts(report.total_token_usage), _counts(report.last_token_usage)
        known = dict(self._totals)
        self.total = total
        if total is not None:
            self._totals[kind] = total
            if total in known.values():
                return None
            if call is None and known.keys() <= {kind}:
                call = _difference(total, known.get(kind, Counts()))
        if call is None or not call.input_tokens:
            return None
        if call == self._last_call and (kind != self._last_kind or total is None):
            return None
        self._last_kind, self._last_call = kind, call
        return call


def _counts(usage: Record | None) -> Counts | None:
    return None if usage is None else Counts(*msgspec.structs.astuple(to_row(usage, _CountsRow)))


def _difference(total: Counts, before: Counts) -> Counts:
    started_again = total.input_tokens < before.input_tokens
    return total if started_again else Counts(*(max(now - then, 0) for now, then in zip(total, before, strict=True)))
