"""The HTML report of a validation: its tables, and three plots of each reading."""

from collections.abc import Iterator

import numpy as np

from kvsim.results.plots import chart
from kvsim.results.plots.chart import Chart, Look
from kvsim.results.report import page
from kvsim.results.text.single_run import setup_lines
from kvsim.results.validation import tables
from kvsim.results.validation.agreement import Agreement
from kvsim.results.validation.pairing import LATENCIES, Pairing, Values
from kvsim_base.notes import Level, Note
from kvsim_traces.trace import Column

_MEASURED = Look("measured", "#1C2330", dashes="-")
_SIMULATED = chart.look_of("simulated", 0, 1)
_UNFITTED = Look("simulated, before the fit", "#E69F00")
_MOST_WINDOWS = 30
_WINDOW_REQUESTS = 8
_SHARES = np.linspace(0, 100, 201)
Plot = tuple[Chart, str | None]
"""A chart and its caption."""


def render_report(agreement: Agreement) -> str:
    document = agreement.document()
    notes = list(map(Note.parse, document["notes"]))
    plots = {
        title[0].upper() + title[1:]: [page.embedded(*plot) for plot in _latency_plots(agreement, name, title)]
        for name, title in LATENCIES.items()
        if name in document["figures"]
    }
    if "hit_rate" in document["figures"]:
        plots["Hit rate"] = [page.embedded(_hit_rate_over_time(agreement.pairing), None)]
    return page.render(
        "validation.html",
        title=agreement.pairing.trace.origin.name,
        headline=tables.headline(document),
        warnings=[str(note) for note in notes if note.level is not Level.NOTE],
        sections=tables.sections(document),
        plots=plots,
        setup=setup_lines(document),
        notes=[str(note) for note in notes if note.level is Level.NOTE],
    )


def _latency_plots(agreement: Agreement, name: str, title: str) -> Iterator[Plot]:
    pairing, in_ms = agreement.pairing, f"{title} (ms)"
    requests = pairing.compared(name)
    sides = {_MEASURED: pairing.measured[name], _SIMULATED: pairing.simulated[name]}
    if agreement.fit:
        sides[_UNFITTED] = agreement.fit.unfitted.simulated[name]

    shares = [(look, np.percentile(values[requests], _SHARES), _SHARES) for look, values in sides.items()]
    yield chart.lines("Distribution", in_ms, "requests at or below (%)", shares, "{:,g}".format), None

    caption = "On the dotted line the two agree."
    if pairing.trace.origin.starts_are_drawn:
        caption += " Start times were drawn, so single requests meet other loads than they really did."
    labels = f"measured {in_ms}", f"simulated {in_ms}"
    yield chart.parity("Each request", *labels, _SIMULATED, *pairing.sides(name, requests)), caption

    windows, x_label, xs = _windows(pairing, name)
    means = [(look, xs, [values[window].mean() for window in windows]) for look, values in sides.items()]
    yield chart.lines("Over time", x_label, f"mean {in_ms}", means), None


def _hit_rate_over_time(pairing: Pairing) -> Chart:
    windows, x_label, xs = _windows(pairing, "cached_tokens")
    prompt_tokens = np.maximum([pairing.trace.prompt_tokens[window].sum() for window in windows], 1)
    series = [
        (look, xs, 100 * np.array([side["cached_tokens"][window].sum() for window in windows]) / prompt_tokens)
        for look, side in ((_MEASURED, pairing.measured), (_SIMULATED, pairing.simulated))
    ]
    return chart.lines("Over time", x_label, "hit rate (%)", series)


def _windows(pairing: Pairing, name: str) -> tuple[list[Column], str, Values]:
    """Cuts the requests that have a reading into equal windows of arrivals, and says where on an axis each lies."""
    requests = np.flatnonzero(pairing.compared(name))
    requests = requests[np.argsort(pairing.arrival_s[requests], kind="stable")]
    count = min(max(len(requests) // _WINDOW_REQUESTS, _WINDOW_REQUESTS), _MOST_WINDOWS, len(requests))
    windows = np.array_split(requests, count)
    if np.ptp(pairing.arrival_s[requests]) == 0:
        return windows, "request (all arrive at once)", np.array([window.mean() for window in windows])
    return windows, "arrival (s)", np.array([pairing.arrival_s[window].mean() for window in windows])
