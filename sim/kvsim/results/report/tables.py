"""The report's tables, in which what a buyer looks for comes first."""

from typing import Any

from kvsim.results.cheapest import LATENCIES, choices, chosen
from kvsim.results.differences import Difference
from kvsim.results.study import Study
from kvsim.results.text import tables
from kvsim.results.text.captions import Document, failure_lines
from kvsim.results.text.tables import TableColumn


def results_table(title: str, label: str, study: Study, gaps: list[Difference | None]) -> dict[str, Any]:
    """Lays out the results. Each cell holds its text and the value that it sorts by."""
    document, to_buy, has_choices = study.document(), chosen(study), bool(choices(study))
    rows = document["results"]
    if has_choices:
        rows = [row | {"gpus": point.settings.gpu_count} for row, point in zip(rows, study.points, strict=True)]
    columns = tables.columns_of(rows, slo=document.get("slo", ""))
    columns = _for_a_buyer(columns, study) if has_choices else columns
    titles = [column.title for column in columns]
    body = [[(column.cell(row), column.value(row)) for column in columns] for row in rows]
    if any(gaps):
        place = titles.index("hit rate") + 1
        titles.insert(place, "points against LRU")
        for cells, row, gap in zip(body, rows, gaps, strict=True):
            cells.insert(place, (str(gap), gap.points) if gap else ("-", None if "error" in row else 0))
    return {
        "title": title,
        "label": label,
        "titles": titles,
        "rows": [(cells, point in to_buy) for cells, point in zip(body, study.points, strict=True)],
        "has_choice": bool(to_buy),
        "has_intervals": any(gaps),
        "failures": failure_lines(document),
    }


def _for_a_buyer(columns: list[TableColumn], study: Study) -> list[TableColumn]:
    """Puts the setup, its cost and its verdict first, as a screen has no room for all the columns."""
    varied = ["policy", *study.varied] if len(study.values["policy"]) > 1 else study.varied
    settings = ["capacity_bytes" if name == "capacity" else name for name in varied]
    targeted = [target.metric for target in study.goals.slo.targets] if study.goals.slo else []
    first = [*settings, "derived_hints", "gpus", "cost_per_hour", *targeted, *LATENCIES]
    first += ["overloaded", "unservable", "slo_missed", "goodput_requests_per_s", "error", "hit_rate"]
    return sorted(columns, key=lambda column: [*first, column.key].index(column.key))


def savings_table(plan: Document) -> list[list[str]]:
    """Lays out the cheapest deployment of each policy. It is empty if LRU has no rival."""
    columns = [
        TableColumn("policy", "policy"),
        TableColumn("gpus", "GPUs"),
        TableColumn("saved_gpus", "GPUs saved", "{:,.0f}".format),
        TableColumn("cost_per_hour", "cost/h", "{:,.2f}".format),
        TableColumn("saved_cost_per_hour", "saved/h", "{:,.2f}".format),
        TableColumn("times_the_traffic", "most traffic", "{:,.2f}x".format),
    ]
    rows = [(one["best"] or {}) | (one["max_load"] or {}) | one for one in plan["savings"]]
    for row in rows:
        row["policy"] += " (knows the future)" if row["best"] and not row["is_online"] else ""
    shown = [column for column in columns if any(column.value(row) is not None for row in rows)]
    cells = [[column.title for column in shown], *([column.cell(row) for column in shown] for row in rows)]
    return cells if len(rows) > 1 and len(shown) > 1 else []
