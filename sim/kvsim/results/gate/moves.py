"""One figure of one row, before and after, held to a limit or a target."""

from collections.abc import Collection
from dataclasses import dataclass

from kvsim.results.gate.limits import Limit
from kvsim.results.goals.figures import format_metric, is_share, metric_title
from kvsim.results.goals.slo import Target
from kvsim.results.goals.verdicts import limit_text
from kvsim.results.text.captions import Document

_WATCHED = {"ttft": ("ttft_p99_ms", "ttft_p50_ms", "ttft_mean_ms"), "tpot": ("tpot_mean_ms", "tpot_p99_ms")}
_LARGE_FACTOR = 1.25


@dataclass(frozen=True)
class Move:
    metric: str
    before: float | None
    after: float | None
    rule: str
    """The limit or the target in words."""
    status: str
    """Only "failed" fails the check."""

    @property
    def change(self) -> str:
        if self.before is None or self.after is None:
            return ""
        if is_share(self.metric):
            return f"{100 * (self.after - self.before):+.2f} points"
        return f"{self.after / self.before - 1:+,.1%}" if self.before else f"{self.after:+,.4g}"

    @property
    def values(self) -> list[str]:
        return ["none" if value is None else format_metric(self.metric, value) for value in (self.before, self.after)]

    def cells(self) -> list[str]:
        status = "FAILED" if self.status == "failed" else self.status
        return [metric_title(self.metric), *self.values, self.change, self.rule, status]

    def __str__(self) -> str:
        aside = "; ".join(filter(None, [self.change, self.rule]))
        return f"{metric_title(self.metric)} went from {' to '.join(self.values)} ({aside})"


def against_limit(limit: Limit, before: Document, after: Document, broken: str) -> Move:
    """A figure that the baseline's row lacks cannot be judged. One that only the fresh row lacks breaks the limit.

    `broken` is the status of a move that breaks it.
    """
    old, new = before.get(limit.metric), after.get(limit.metric)
    if old is None:
        status = "no baseline"
    elif new is not None and limit.allows(old, new):
        status = "within"
    else:
        status = broken
    return Move(limit.metric, old, new, f"limit {limit.wording}", status)


def against_target(target: Target, before: Document, after: Document, broken: str) -> Move:
    old, new = before.get(target.metric), after.get(target.metric)
    if target.is_met_by(new):
        status = "met"
    elif target.is_met_by(old):
        status = broken
    else:
        status = "missed" if old is None else "already missed"
    return Move(target.metric, old, new, f"target {limit_text(target)}", status)


def unguarded(before: Document, after: Document, guarded: Collection[str]) -> list[Move]:
    """Finds a large move in each time of which no figure is guarded. A rise goes before a fall."""
    moves = []
    for time, metrics in _WATCHED.items():
        if not any(metric.startswith(time) for metric in guarded):
            pairs = [(name, before[name], after[name]) for name in metrics if before.get(name) and after.get(name)]
            rises = [Move(name, old, new, "no limit", "rose") for name, old, new in pairs if new > old * _LARGE_FACTOR]
            falls = [Move(name, old, new, "no limit", "fell") for name, old, new in pairs if old > new * _LARGE_FACTOR]
            moves += [*rises, *falls][:1]
    return moves
