"""The records of a CSV file, as spreadsheets save it: any common separator, and perhaps a title above the header."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from kvsim_base.errors import brief
from kvsim_base.limits import MAX_LINE_BYTES
from kvsim_base.sources import Source, as_text
from kvsim_traces.reading.rows import THOUSANDS, BadRow

_LINES_TO_FIND_HEADER = 30
_STARTS_AS_NUMBER = re.compile(r"[\s\[+-]*\.?\d(?![a-z]{2}_)")
_DECIMAL_POINT = re.compile(r"(^|;)(0\.\d+|\d+\.(\d\d?|\d{4,}))\s*(;|$)")
_DECIMAL_COMMA = re.compile(r"-?\d+(\.\d{3})*,\d+([eE][+-]?\d+)?")


def csv_records(source: Source, holds_lists: Callable[[str], bool]) -> Iterator[tuple[int, object]]:
    """Yields each row with its line number, as a dict of the cells that are not empty or as a BadRow."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    first_lines = list(itertools.islice(_lines(source), _LINES_TO_FIND_HEADER))
    _, header_line, separator, header = max(_headers(first_lines), default=(0, 0, "", []))
    if not header:
        raise source.error("is neither JSON nor a table with a header row; see docs/guides/traces.md for the formats")
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise source.error(f"the header has {brief(twice)} twice; rename one", -header_line)
    points_part_decimals = any(_DECIMAL_POINT.search(line) for line in first_lines[-header_line:])
    may_be_decimal = [separator == ";" and not points_part_decimals and not holds_lists(name) for name in header]
    for line, cells in _rows(_lines(source), separator, source):
        if line <= -header_line or cells == header:  # joined files repeat their header
            continue
        if isinstance(cells, BadRow):
            yield line, cells
        elif any(cells[len(header) :]) or any(header[len(cells) :]):
            yield line, BadRow(f"the row has {len(cells)} cells, and the header {len(header)}")
        else:
            named = zip(header, cells, may_be_decimal, strict=False)
            yield line, {name: _with_point(cell) if decimal else cell for name, cell, decimal in named if cell}


def _headers(lines: list[str]) -> Iterator[tuple[int, int, str, list[str]]]:
    """Yields each row of names right above a row with numbers. They sort so that `max` finds the first widest."""
    for separator in ",;\t|":
        rows = [(line, cells) for line, cells in _rows(lines, separator) if isinstance(cells, list)]
        numeric = [any(map(_STARTS_AS_NUMBER.match, cells)) for _, cells in rows]
        for (line, cells), own, below in zip(rows, numeric, [*numeric[1:], True], strict=False):
            if ((width := sum(map(bool, cells))) > 1 or (line, cells) != rows[-1]) and below and not own:
                yield width, -line, separator, cells


def _rows(
    lines: Iterable[str], separator: str, source: Source | None = None
) -> Iterator[tuple[int, list[str] | BadRow]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = [cell.strip().strip("\ufeff\x1a") for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            if source and reader.line_num > line:  # skipping it would lose the rows in between
                raise source.error(
                    f"a quote opens here and runs on to line {reader.line_num}; close it", line
                ) from None
            yield line, BadRow(f"not valid CSV ({error}): look for a stray quote")
        else:
            if any(cells):
                yield line, cells


def _lines(source: Source) -> Iterator[str]:
    for chunk in source.chunks():
        yield from io.StringIO(as_text(chunk), newline="\n")


def _with_point(cell: str) -> str:
    """Swaps the two marks, so that 0,5 is a half, and 4.000 is four thousand or is refused as ambiguous."""
    if re.fullmatch(THOUSANDS, cell) and "." in cell:
        return cell.replace(".", ",")
    return cell.replace(".", "").replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
