"""A comparison's JSON document as a table for people: plain text, Markdown or CSV."""

import csv
import html
import io
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from kvsim.results.escaping import csv_cell, markdown_text, terminal_text
from kvsim.settings import SETTINGS
from kvsim.units import format_bytes, format_flops, format_ms, format_s

Document: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class TableColumn:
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

    def has_news(self, row: Document) -> bool:
        return bool(row.get(self.key)) if self.optional else (self.beside or self.key) in row

    def value(self, row: Document) -> Any:
        value = row.get(self.key)
        return value / max(row[self.over], 1) if self.over and value is not None else value

    def cell(self, row: Document) -> str:
        return self.absent if row.get(self.key) is None else self.show(self.value(row))


def format_capacity(size_bytes: int) -> str:
    return format_bytes(size_bytes) if size_bytes < 1 << 52 else "unlimited"


_PERCENT, _COUNT = "{:.2%}".format, "{:,}".format
_COLUMNS = [
    TableColumn("hit_rate", "hit rate", _PERCENT),
    TableColumn("cpu_hit_tokens", "from CPU", _PERCENT, optional=True, over="prompt_tokens"),
    TableColumn("disk_hit_tokens", "from disk", _PERCENT, optional=True, over="prompt_tokens"),
    TableColumn("ceiling_hit_rate", "ceiling", _PERCENT),
    TableColumn("flops_saved", "FLOPs saved", format_flops),
    TableColumn("ttft_mean_ms", "TTFT mean", format_ms),
    TableColumn("ttft_p50_ms", "TTFT p50", format_ms),
    TableColumn("ttft_p99_ms", "TTFT p99", format_ms),
    TableColumn("peak_blocks", "peak blocks", _COUNT, beside="hit_tokens_lost"),
    TableColumn("mean_blocks", "mean blocks", "{:,.0f}".format, beside="hit_tokens_lost"),
    TableColumn("peak_running", "peak running", _COUNT, beside="hit_tokens_lost"),
    TableColumn("hit_tokens_lost", "hits lost", _COUNT),
    TableColumn("alpha", "alpha"),
    TableColumn("preemptions", "preempted", _COUNT, optional=True),
    TableColumn("swaps", "swapped", _COUNT, optional=True),
    TableColumn("swap_out_bytes", "copied out", format_bytes, optional=True),
    TableColumn("swap_in_bytes", "copied in", format_bytes, optional=True),
    TableColumn("replica_imbalance", "imbalance", "{:.2f}x".format),
    TableColumn("unservable", "unservable", _COUNT, optional=True),
    TableColumn("overloaded", "overloaded", lambda yes: "yes" if yes else "no", optional=True),
    TableColumn("error", "status", lambda _: "failed"),
]


def columns_of(rows: list[Document]) -> list[TableColumn]:
    varied = [name for name in SETTINGS if name in rows[0] and name not in ("policy", "capacity")]
    return [
        TableColumn("policy", "policy"),
        TableColumn("capacity_bytes", "capacity", format_capacity),
        *(TableColumn(name, name.replace("_", " "), absent="none") for name in varied),
        *(column for column in _COLUMNS if any(map(column.has_news, rows))),
    ]


def trace_line(trace: Document) -> str:
    read_as = [trace["format"]]
    read_as += [f"{trace['block_size']} tokens an id"] if (trace["block_size"] or 0) > 1 else []
    read_as += [f"times in {trace['time_unit']}"] if trace["time_unit"] else []
    return (
        f"Trace: {trace['name']} ({', '.join(read_as)}): {trace['requests']:,} requests, "
        f"{trace['prompt_tokens']:,} prompt tokens, {format_s(trace['duration_s'])}"
    )


def reading_line(trace: Document) -> str:
    rows = "increments on the last turn" if trace["turns"] == "increments" else "whole prompts"
    return f"Rows are {rows}; answers {'recur' if trace['answers_recur'] else 'are not assumed to recur'}."


def conventions(document: Document) -> list[str]:
    """What a reader must know to compare these figures with any others."""
    trace, config = document["trace"], document["config"]

    def said(name: str) -> str:
        values = config[name] if isinstance(config[name], list) else [config[name]]
        return " / ".join(
            f"{value:g}" if isinstance(value, float) else str("none" if value is None else value) for value in values
        )

    lines = [
        trace_line(trace),
        f"Setup: {said('model')} on {said('tp')} x {said('gpu')}, {said('engine')} rules, {said('mode')} mode, "
        f"{said('block_size')}-token blocks, warm-up {said('warmup')}, speedup {said('speedup')}",
        *_tiers_and_fleet(config, said),
        "Hit rate: prompt tokens found at first admission; the ceiling is an unlimited cache's. " + reading_line(trace),
    ]
    if "sizing" in document:
        ceilings = {f"{row['ceiling_hit_rate']:.2%}": None for row in document["results"] if "error" not in row}
        lines.append(f"Curve: hit rate / share of prefill FLOPs saved. The ceiling is {' / '.join(ceilings)}.")
    return lines + [f"Timing: {config['timing']}"] * (config["timing"] != "none")


def _tiers_and_fleet(config: Document, said: Callable[[str], str]) -> list[str]:
    shared = {"True": "shared", "False": "for each replica"}.get(said("cpu_shared"), "shared or not")
    parts = [f"{said('replicas')} replicas, {said('router')} router"] * (config["replicas"] != 1)
    parts += [
        f"{name} tier {said(key)} {shared} ({said('cpu_policy')}, write-{said('cpu_write')})"
        for name, key in (("CPU", "cpu_capacity"), ("disk", "disk_capacity"))
        if config[key]
    ]
    parts += [f"preemption by {said('preemption')}"] * (config["preemption"] != "recompute")
    return [f"With: {'; '.join(parts)}"] * bool(parts)


def cells_of(rows: list[Document]) -> list[list[str]]:
    columns = columns_of(rows)
    return [[column.title for column in columns], *([column.cell(row) for column in columns] for row in rows)]


def table_of(document: Document) -> list[list[str]]:
    """A curve over capacity alone gets a column for each policy."""
    rows = document["results"]
    if "sizing" not in document or (SETTINGS.keys() & rows[0]) - {"policy", "capacity"}:
        return cells_of(rows)
    by_capacity: dict[int, dict[str, str]] = {}
    for row in rows:
        saved = row.get("flops_saved", 0) / max(row.get("flops_total", 0), 1)
        cell = "failed" if "error" in row else f"{row['hit_rate']:.2%} / {saved:6.2%}"
        by_capacity.setdefault(row["capacity_bytes"], {})[row["policy"]] = cell
    policies = dict.fromkeys(row["policy"] for row in rows)
    return [["capacity", *policies], *([format_capacity(size), *cells.values()] for size, cells in by_capacity.items())]


def sizing_lines(document: Document) -> list[str]:
    lines = []
    for row in document.get("sizing", []):
        name = ", ".join(str(row[key]) if key == "policy" else f"{key} {row[key]}" for key in row if key in SETTINGS)
        needs = (
            row["capacity_bytes"] and f"needs {format_bytes(row['capacity_bytes'])} ({row['capacity_blocks']:,} blocks)"
        )
        lines.append(
            f"For {100 * document['target']:g}% of the ceiling, {name} {needs or 'falls short at any capacity'}."
        )
    return lines


def aligned(cells: list[list[str]], left: int = 1) -> str:
    """Text columns, the first `left` of them flush left. Nothing is wrapped or cut, however narrow the terminal."""
    cells = [[terminal_text(cell) for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join((cell.ljust if index < left else cell.rjust)(widths[index]) for index, cell in enumerate(row))
        for row in [cells[0], ["-" * width for width in widths], *cells[1:]]
    ]
    return "\n".join(line.rstrip() for line in lines)


def markdown_table(cells: list[list[str]]) -> str:
    rows = [[markdown_text(cell) for cell in row] for row in cells]
    rule = ["---", *["--:"] * (len(cells[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def csv_text(keys: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(keys)
    writer.writerows(map(csv_cell, row) for row in rows)
    return text.getvalue()


def as_text(document: Document) -> str:
    before, after = ("\n".join(map(terminal_text, lines(document))) for lines in (conventions, sizing_lines))
    return "\n\n".join([before, aligned(table_of(document)), after]).rstrip()


def as_markdown(document: Document) -> str:
    remarks = [f"- {markdown_text(line)}" for line in _remarks(document)]
    return "\n".join([markdown_table(table_of(document)), "", *remarks])


def as_html(document: Document) -> str:
    """For a notebook's cell."""
    header, *rows = table_of(document)
    tagged = [("th", header), *(("td", row) for row in rows)]
    table = "".join(f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>" for tag, row in tagged)
    remarks = "".join(f"<li>{html.escape(line)}</li>" for line in _remarks(document))
    return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table><small><ul>{remarks}</ul></small></div>'


def _remarks(document: Document) -> list[str]:
    return [*sizing_lines(document), *conventions(document), *document["notes"]]


def as_csv(document: Document) -> str:
    stated = {name: document["config"][name] for name in ("mode", "block_size", "warmup", "timing")}
    rows = [row | {name: row.get(name, value) for name, value in stated.items()} for row in document["results"]]
    keys = dict.fromkeys(key for row in rows for key in row)
    return csv_text(keys, ([row.get(key) for key in keys] for row in rows)).removesuffix("\n")


def as_json(document: Document) -> str:
    return json.dumps(document, indent=2, allow_nan=False)


FORMATS = {"table": as_text, "json": as_json, "csv": as_csv, "markdown": as_markdown}
