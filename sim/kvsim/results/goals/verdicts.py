"""How one row stands against the targets, in words."""

from kvsim.results.goals.figures import format_metric, metric_title
from kvsim.results.goals.slo import Slo, Target, read_slo
from kvsim.results.text.captions import Document


def goal_lines(document: Document) -> list[str]:
    """States the targets and the prices that a table's rows are held to."""
    lines = []
    if "slo" in document:
        has_goodput = any("slo_attainment" in row for row in document["results"])
        goodput = " Goodput counts the requests that are within each limit on a time." if has_goodput else ""
        lines.append(f"Targets: {targets_text(read_slo(document['slo']))}.{goodput}")
    if "price" in document:
        lines.append(f"Prices an hour: {document['price'].replace(',', ', ')}")
    return lines


def targets_text(slo: Slo) -> str:
    return " and ".join(f"{metric_title(target.metric)} {limit_text(target)}" for target in slo.targets)


def misses_text(slo: Slo, row: Document) -> str:
    """Gives each figure that misses its target, as in "TTFT p99 is 2400 ms, not at most 2000 ms"."""
    return "; ".join(_miss(target, row.get(target.metric)) for target in slo.missed(row))


def verdict_line(slo: Slo, row: Document) -> str:
    verdict = f"missed, as {misses_text(slo, row)}" if slo.missed(row) else f"met ({targets_text(slo)})"
    if "slo_attainment" not in row:
        return f"Targets: {verdict}"
    return f"Targets: {verdict}. Goodput is {row['goodput_requests_per_s']:,.2f} requests a second"


def _miss(target: Target, value: float | None) -> str:
    if value is None:
        return f"{metric_title(target.metric)} has no value"
    if target.metric == "unservable":
        return f"{value:,} of the requests can never fit the pool"
    return f"{metric_title(target.metric)} is {format_metric(target.metric, value)}, not {limit_text(target)}"


def limit_text(target: Target) -> str:
    """Words a limit, as in "at most 2000 ms"."""
    return f"at {'least' if target.is_floor else 'most'} {format_metric(target.metric, target.limit)}"
