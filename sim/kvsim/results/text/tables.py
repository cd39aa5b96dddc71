"""A comparison's JSON document as a table for people: plain text, Markdown or CSV."""

import html
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from kvsim.config.settings import SETTINGS
from kvsim.deployment.tiers import TIERS
from kvsim.results.goals.figures import format_metric, metric_title
from kvsim.results.goals.slo import read_slo
from kvsim.results.goals.verdicts import goal_lines
from kvsim.results.text.captions import Document, conventions, failure_lines, sizing_lines
from kvsim.results.text.escaping import markdown_text, terminal_text
from kvsim.results.text.fitting import fitting_label
from kvsim.results.text.grids import aligned, csv_text, markdown_table
from kvsim.results.text.planning import plan_lines
from kvsim.results.text.split_table import readable_rows
from kvsim_base.units import format_bytes, format_flops, format_ms, format_s


class TableColumn(msgspec.Struct, frozen=True):
    """Says how one key of the results is shown in a table, and when."""

    key: str
    title: str
    show: Callable[[Any], str] = str
    optional: bool = False
    """Left out where it is zero in every row."""

    beside: str = ""
    """Shown only in tables that have this key too."""

    absent: str = "-"

    over: str = ""
    """The key of the whole that it is shown as a share of."""

    otherwise: str = ""
    """The key whose text stands in where this one has no value."""

    def has_news(self, row: Document) -> bool:
        return bool(row.get(self.key)) if self.optional else (self.beside or self.key) in row

    def value(self, row: Document) -> Any:
        value = row.get(self.key)
        return value / max(row[self.over], 1) if self.over and value is not None else value

    def cell(self, row: Document) -> str:
        if row.get(self.key) is None:
            return str(row.get(self.otherwise) or self.absent)
        return self.show(self.value(row))


class FurtherTable(NamedTuple):
    """A table that follows the main one."""

    title: str
    cells: list[list[str]]
    remarks: list[str]


def format_capacity(size_bytes: int) -> str:
    return format_bytes(size_bytes) if size_bytes < 1 << 52 else "unlimited"


_PERCENT, _COUNT = "{:.2%}".format, "{:,}".format
_COLUMNS = [
    TableColumn("derived_hints", "derived hints", optional=True),
    TableColumn("hit_rate", "hit rate", _PERCENT),
    *(
        TableColumn(f"{tier.name}_hit_tokens", f"from {tier.title}", _PERCENT, optional=True, over="prompt_tokens")
        for tier in TIERS
    ),
    TableColumn("prefill_hit_rate", "prefill hits", _PERCENT),
    TableColumn("decode_hit_rate", "decode hits", _PERCENT),
    TableColumn("ceiling_hit_rate", "ceiling", _PERCENT),
    TableColumn("flops_saved", "FLOPs saved", format_flops),
    TableColumn("ttft_mean_ms", "TTFT mean", format_ms),
    TableColumn("ttft_p50_ms", "TTFT p50", format_ms),
    TableColumn("ttft_p99_ms", "TTFT p99", format_ms),
    TableColumn("tpot_mean_ms", "TPOT mean", format_ms),
    TableColumn("session_mean_s", "session mean", format_s),
    TableColumn("session_p50_s", "session p50", format_s),
    TableColumn("session_p99_s", "session p99", format_s),
    TableColumn("sessions_per_hour", "sessions/h", lambda rate: f"{rate:,.0f}" if rate >= 1000 else f"{rate:.4g}"),
    TableColumn("peak_blocks", "peak blocks", _COUNT, beside="hit_tokens_lost"),
    TableColumn("mean_blocks", "mean blocks", "{:,.0f}".format, beside="hit_tokens_lost"),
    TableColumn("peak_running", "peak running", _COUNT, beside="hit_tokens_lost"),
    TableColumn("hit_tokens_lost", "hits lost", _COUNT),
    TableColumn("alpha", "alpha"),
    TableColumn("preemptions", "preempted", _COUNT, optional=True),
    TableColumn("swaps", "swapped", _COUNT, optional=True),
    TableColumn("swap_out_bytes", "copied out", format_bytes, optional=True),
    TableColumn("swap_in_bytes", "copied in", format_bytes, optional=True),
    TableColumn("sent_bytes", "sent", format_bytes),
    TableColumn("transfer_mean_ms", "transfer mean", format_ms),
    TableColumn("prefetched_tokens", "prefetched", _COUNT, optional=True),
    TableColumn("replica_imbalance", "imbalance", "{:.2f}x".format),
    TableColumn("unservable", "unservable", _COUNT, optional=True),
    TableColumn("overloaded", "overloaded", lambda yes: "yes" if yes else "no", optional=True),
    TableColumn("gpus", "GPUs", _COUNT),
    TableColumn("cost_per_hour", "cost/h", "{:,.2f}".format),
]
_VERDICTS = [
    TableColumn("goodput_requests_per_s", "goodput", lambda rate: f"{rate:,.0f}/s" if rate >= 100 else f"{rate:.3g}/s"),
    TableColumn("slo_missed", "SLO", lambda missed: f"misses {', '.join(missed)}" if missed else "met"),
    TableColumn("error", "status", lambda _: "failed"),
]


def columns_of(rows: list[Document], leading: Sequence[TableColumn] = (), slo: str = "") -> list[TableColumn]:
    """Chooses the columns for these rows. The `leading` ones stand between the settings and the figures.

    Each figure that `slo` has a target on gets a column.
    """
    varied = [name for name in SETTINGS if name in rows[0] and name not in ("policy", "capacity")]
    shown = [column for column in _COLUMNS if any(map(column.has_news, rows))]
    verdicts = [column for column in _VERDICTS if any(map(column.has_news, rows))]
    known = {"capacity_bytes", *(column.key for column in shown + verdicts)}
    targeted = dict.fromkeys(target.metric for target in read_slo(slo).targets) if slo else {}
    return [
        TableColumn("policy", "policy"),
        TableColumn("capacity_bytes", "capacity", format_capacity, otherwise="capacity"),
        *(TableColumn(name, name.replace("_", " "), absent="none") for name in varied),
        *leading,
        *shown,
        *(TableColumn(key, metric_title(key), partial(format_metric, key)) for key in targeted if key not in known),
        *verdicts,
    ]


def cells_of(rows: list[Document], leading: Sequence[TableColumn] = (), slo: str = "") -> list[list[str]]:
    columns = columns_of(rows, leading, slo)
    return [[column.title for column in columns], *([column.cell(row) for column in columns] for row in rows)]


def table_of(document: Document) -> list[list[str]]:
    """Lays out the results as cells. A curve over capacity alone gets a column for each policy."""
    rows = document["results"]
    by_capacity_alone = SETTINGS.keys() & rows[0] <= {"policy", "capacity"}
    if "sizing" not in document or not by_capacity_alone or any(row["capacity_bytes"] is None for row in rows):
        return cells_of(rows, slo=document.get("slo", ""))
    by_capacity: dict[int, dict[str, str]] = {}
    for row in rows:
        saved = row.get("flops_saved", 0) / max(row.get("flops_total", 0), 1)
        cell = "failed" if "error" in row else f"{row['hit_rate']:.2%} / {saved:6.2%}"
        cell += {None: "", True: " meets SLO", False: " misses SLO"}[row.get("slo_met")]
        by_capacity.setdefault(row["capacity_bytes"], {})[row["policy"]] = cell
    policies = dict.fromkeys(row["policy"] for row in rows)
    return [["capacity", *policies], *([format_capacity(size), *cells.values()] for size, cells in by_capacity.items())]


def split_tables(document: Document) -> list[FurtherTable]:
    """Lays out what `--by` found. The list is empty without it."""
    if not document.get("split"):
        return []
    rows, remarks = readable_rows(document)
    names = [TableColumn(name, name.replace("_", " "), absent="(none)") for name in document["by"]]
    sizes = [TableColumn("requests", "requests", _COUNT), TableColumn("prompt_tokens", "prompt tokens", _COUNT)]
    return [FurtherTable(f"By {' and '.join(name.title for name in names)}", cells_of(rows, names + sizes), remarks)]


def further_tables(document: Document) -> list[FurtherTable]:
    if not (fitting := document.get("fitting")):
        return split_tables(document)
    return [*split_tables(document), FurtherTable(fitting_label(fitting).removesuffix("."), table_of(fitting), [])]


def as_text(document: Document) -> str:
    around = conventions(document) + goal_lines(document), _answers(document)
    before, after = ("\n".join(map(terminal_text, lines)) for lines in around)
    further = ["\n".join([f"{title}:", aligned(cells), *remarks]) for title, cells, remarks in further_tables(document)]
    return "\n\n".join([before, aligned(table_of(document)), *further, after]).rstrip()


def as_markdown(document: Document) -> str:
    parts, remarks = [markdown_table(table_of(document))], _remarks(document)
    for table in further_tables(document):
        parts += [f"{table.title}:", markdown_table(table.cells)]
        remarks = table.remarks + remarks
    return "\n\n".join([*parts, "\n".join(f"- {markdown_text(line)}" for line in remarks)])


def as_html(document: Document) -> str:
    """Renders the table for a notebook's cell."""
    parts = [notebook_table(table_of(document), _remarks(document))]
    for title, cells, remarks in further_tables(document):
        parts += [f"<p>{html.escape(title)}:</p>", notebook_table(cells, remarks)]
    return "".join(parts)


def notebook_table(cells: list[list[str]], lines: list[str]) -> str:
    """Renders cells under their header, with these lines in small print below."""
    header, *rows = cells
    tagged = [("th", header), *(("td", row) for row in rows)]
    table = "".join(f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>" for tag, row in tagged)
    remarks = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
    return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table><small><ul>{remarks}</ul></small></div>'


def _answers(document: Document) -> list[str]:
    return [*plan_lines(document), *sizing_lines(document), *failure_lines(document)]


def _remarks(document: Document) -> list[str]:
    stated = conventions(document) + goal_lines(document)
    return [*_answers(document), *stated, *document["notes"]]


def as_csv(document: Document) -> str:
    """With `--by`, the parts of a result take its place, so that adding up a column counts nothing twice."""
    results = document["results"]
    if "split" in document:
        results = document["split"] + [{"result": index} | row for index, row in enumerate(results) if "error" in row]
    stated = {name: document["config"][name] for name in ("mode", "block_size", "warmup", "timing")}
    rows = [row | {name: row.get(name, value) for name, value in stated.items()} for row in results]
    keys = dict.fromkeys(key for row in rows for key in row)
    return csv_text(keys, ([row.get(key) for key in keys] for row in rows)).removesuffix("\n")


def as_json(document: Document) -> str:
    return json.dumps(document, indent=2, allow_nan=False)


RENDERERS = {"table": as_text, "json": as_json, "csv": as_csv, "markdown": as_markdown}
