"""A validation's JSON document as tables and sentences for people."""

from typing import NamedTuple

from kvsim.results.text.captions import Document
from kvsim.results.text.escaping import terminal_text
from kvsim.results.text.grids import aligned
from kvsim.results.text.single_run import setup_lines
from kvsim.results.text.tables import notebook_table
from kvsim.results.validation.pairing import LATENCIES, STATISTICS
from kvsim_base.units import format_ms


class Section(NamedTuple):
    title: str
    remark: str
    cells: list[list[str]]


def sections(document: Document) -> list[Section]:
    """Lays out the main table, and after a fit those of the held-out requests and the parameters."""
    fit, figures = document["fit"], document["figures"]
    rows = [["", "measured", "simulated", "error", "requests"], *_hit_rate_rows(document), *_latency_rows(figures)]
    remark = "An error is simulated / measured - 1."
    if not fit:
        return [Section("Measured and simulated", remark, rows)]
    remark += f" These are partly in-sample: the host was fitted to {fit['fitted_requests']:,} of the requests."
    before, after = (_latency_rows(fit["held_out"][side]) for side in ("unfitted", "fitted"))
    held_out = [old[:4] + new[2:4] for old, new in zip(before, after, strict=True)]
    return [
        Section("All requests, with the fitted host", remark, rows),
        Section(
            "Requests left out of the fit",
            f"These {fit['held_out_requests']:,} requests lie in stretches of time that the fit did not see.",
            [["", "measured", "unfitted", "error", "fitted", "error"], *held_out],
        ),
        Section(
            "The host",
            "A parameter that this run says little about follows the others.",
            [["", "unfitted", "fitted", "ratio"], *_parameter_rows(**fit["host"])],
        ),
    ]


def headline(document: Document) -> str:
    """Says in one sentence how far off the means are, on requests that no fit has seen."""
    fit = document["fit"]
    figures = fit["held_out"]["fitted"] if fit else document["figures"]
    errors = [
        f"{figures[name]['mean']['error']:+.1%} for {title}" for name, title in LATENCIES.items() if name in figures
    ]
    if not errors:
        return f"The simulated hit rate is off by {figures['hit_rate']['error_points']:+.2f} points."
    whose = "On requests left out of the fit, the" if fit else "The"
    return f"{whose} simulated mean is off by {', '.join(errors)}."


def as_text(document: Document) -> str:
    parts = ["\n".join(map(terminal_text, setup_lines(document)))]
    parts += [f"{title}. {remark}\n\n{aligned(cells)}" for title, remark, cells in sections(document)]
    return "\n\n".join([*parts, headline(document)])


def as_html(document: Document) -> str:
    """Renders the tables for a notebook's cell."""
    tables = [(cells, [f"{title}. {remark}"]) for title, remark, cells in sections(document)]
    tables[-1][1].extend([*setup_lines(document), *document["notes"]])
    return "".join(notebook_table(cells, lines) for cells, lines in tables)


def _hit_rate_rows(document: Document) -> list[list[str]]:
    if (rate := document["figures"].get("hit_rate")) is None:
        return []
    title = "hit rate (copied)" if document["hits_are_copied"] else "hit rate"
    error = f"{rate['error_points']:+.2f} points"
    return [[title, f"{rate['measured']:.2%}", f"{rate['simulated']:.2%}", error, f"{rate['requests']:,}"]]


def _latency_rows(figures: Document) -> list[list[str]]:
    rows = []
    for name in (name for name in LATENCIES if name in figures):
        for statistic in STATISTICS:
            one, title = figures[name][statistic], f"{LATENCIES[name]} {statistic.replace('p50', 'median')}"
            times = [_time(one["measured"]), _time(one["simulated"])]
            rows.append([title, *times, f"{one['error']:+.1%}", f"{figures[name]['requests']:,}"])
    return rows


def _parameter_rows(unfitted: dict[str, float], fitted: dict[str, float]) -> list[list[str]]:
    ratios = {name: f"{fitted[name] / value:.2f}x" if value else "-" for name, value in unfitted.items()}
    return [[name, f"{value:.4g}", f"{fitted[name]:.4g}", ratios[name]] for name, value in unfitted.items()]


def _time(ms: float) -> str:
    """Gives the time of a token a digit more than other tables do, since small differences are the point here."""
    return f"{ms:.2f} ms" if ms < 10 else format_ms(ms)
