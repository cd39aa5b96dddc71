"""Rows of cells as aligned text, Markdown or CSV."""

import csv
import io
from collections.abc import Iterable

from kvsim.results.text.escaping import csv_cell, markdown_text, terminal_text


def aligned(cells: list[list[str]], left: int = 1) -> str:
    """Aligns cells in text columns, the first `left` of them flush left. Nothing is wrapped or cut."""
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
