"""Keeps the table of a split readable, by joining its smallest parts into one row."""

from collections import Counter
from typing import Any

from kvsim.results.text.captions import Document

MOST_PARTS = 12
_COUNTS = "requests", "unservable", "preemptions", "flops_saved", "flops_total"


def readable_rows(document: Document) -> tuple[list[Document], list[str]]:
    """Returns the rows to show, which still add up to the whole, and the sentences that explain them."""
    by, rows = document["by"], document["split"]

    def part(row: Document) -> tuple[Any, ...]:
        return tuple(row[name] for name in by)

    tokens: Counter[tuple[Any, ...]] = Counter()
    for row in rows:
        tokens[part(row)] += row["prompt_tokens"]
    if len(tokens) <= MOST_PARTS:
        return rows, []
    largest = dict(tokens.most_common(MOST_PARTS - 1))
    results: dict[int, list[Document]] = {}
    for row in rows:
        results.setdefault(row["result"], []).append(row)
    shown = []
    for parts in results.values():
        shown += [row for row in parts if part(row) in largest]
        if rest := [row for row in parts if part(row) not in largest]:
            shown.append(_joined(rest) | dict.fromkeys(by, f"({len(rest):,} others)"))
    remark = (
        f"Of {len(tokens):,} values of {' and '.join(by)}, the {len(largest)} with the most prompt tokens are shown, "
        "and the others share a row. --format csv or json lists them all."
    )
    return shown, [remark]


def _joined(rows: list[Document]) -> Document:
    """Adds up the counts. The latencies of the parts do not give those of the whole, so it has none."""
    first = rows[0]
    figures = list(first)[list(first).index("requests") :]
    joined: Document = first | dict.fromkeys(figures)
    joined |= {key: sum(row[key] for row in rows) for key in figures if key in _COUNTS or key.endswith("_tokens")}
    ceiling_tokens = sum(row["ceiling_hit_rate"] * row["prompt_tokens"] for row in rows)
    prompt_tokens = max(joined["prompt_tokens"], 1)
    return joined | {
        "hit_rate": joined["hit_tokens"] / prompt_tokens,
        "ceiling_hit_rate": ceiling_tokens / prompt_tokens,
    }
