"""The report's table of results, in which what a buyer looks for comes first."""

from typing import Any

from kvsim.results import tables
from kvsim.results.captions import failure_lines
from kvsim.results.cheapest import LATENCIES, choices, chosen
from kvsim.results.differences import Difference
from kvsim.results.study import Study
from kvsim.results.tables import TableColumn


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
    varied = [name for name, values in study.values.items() if len(values) > 1]
    settings = ["capacity_bytes" if name == "capacity" else name for name in varied]
    targeted = [target.metric for target in study.goals.slo.targets] if study.goals.slo else []
    first = [*settings, "derived_hints", "gpus", "cost_per_hour", *targeted, *LATENCIES]
    first += ["overloaded", "unservable", "slo_missed", "goodput_requests_per_s", "error", "hit_rate"]
    return sorted(columns, key=lambda column: [*first, column.key].index(column.key))
