"""How plots look: their size, their legends and the shapes that they take."""

import contextlib
import io
import os
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kvsim.results.text.escaping import terminal_text
from kvsim_base.errors import InputError
from kvsim_base.files import replacing

FILE_TYPES = "png", "svg", "pdf"
# Okabe and Ito's colours, then Paul Tol's: both sets were chosen for colour-blind readers. Markers differ as well.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#222222"
_MARKERS = "osD^vP<X>p*h"
_DASHES: list[Any] = ["-", (0, (4, 1.5)), (0, (1, 1.2))]
_SHADES = "#33415C", "#7D8FB3", "#C9D1E3", "#F0F0F0"  # for parts of a whole, which are no policies
_WIDTH_IN = 5.0  # still legible when a phone scales it down
_STYLE: Any = {
    "font.size": 10,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#E4E4E4",
    "legend.frameon": False,
    "legend.fontsize": 10,
    "text.parse_math": False,  # a policy's name stays text
    "svg.hashsalt": "kvsim",
}


class Chart(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows it without pyplot, and so without pyplot's global state."""
        return rendered(self, "png", dpi=110)


@dataclass(frozen=True)
class Look:
    label: str
    colour: str = "#555555"
    marker: str = ""
    dashes: Any = ":"


def look_of(label: str, colour_number: int, line_number: int = 0) -> Look:
    marker = _MARKERS[(colour_number + line_number) % len(_MARKERS)]
    dots = line_number - len(_DASHES) + 1  # further lines are a dash and ever more dots
    dashes = _DASHES[line_number] if dots < 1 else (0, (5, 1.2, *(1, 1.2) * dots))
    return Look(label, COLOURS[colour_number % len(COLOURS)], marker, dashes)


def lines(
    title: str,
    x_label: str,
    y_label: str,
    series: Sequence[tuple[Look, Any, Any]],
    log_x: Callable[[float], str] | None = None,
) -> Chart:
    """`log_x` words the ticks of a logarithmic axis."""
    with with_legend(title, [(look.label, line_style(look)) for look, _, _ in series]) as (figure, (axes,)):
        for number, (look, xs, ys) in enumerate(series):
            every = 1 if len(xs) <= 16 else (number * len(xs) // 6 // len(series), len(xs) // 6)
            axes.plot(xs, ys, markevery=every, **line_style(look))
        if log_x:
            axes.set_xscale("log")
            word_log_ticks(axes.xaxis, log_x)
        axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, None))
        axes.grid()
    return figure


def line_style(look: Look) -> dict[str, Any]:
    return {"color": look.colour, "linestyle": look.dashes, "marker": look.marker, "linewidth": 1.4, "markersize": 4}


@contextlib.contextmanager
def with_legend(
    title: str, entries: Sequence[tuple[str, dict[str, Any]]], panels: int = 1
) -> Iterator[tuple[Chart, list[Axes]]]:
    """Gives panels to draw on. The figure grows with the legend below them, so that no entry is small or cut."""
    labels = [_wrapped(label, 46) for label, _ in entries]
    columns = max(min(62 // (max(map(len, labels), default=0) + 8), 4), 1)
    text_lines = sum(label.count("\n") + 1 for label in labels)
    with _figure(title, 1.1 + 2.2 * panels + 0.22 * -(-text_lines // columns)) as figure:
        yield figure, list(figure.subplots(panels, sharex=True, squeeze=False)[:, 0])
        handles = [Line2D([], [], **style) for _, style in entries]
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=3.2, columnspacing=1)


def parity(title: str, x_label: str, y_label: str, look: Look, xs: Any, ys: Any) -> Chart:
    """Draws a dot for each pair of positive values, on equal logarithmic axes, and the line where they agree."""
    limits = min(xs.min(), ys.min()) / 1.15, max(xs.max(), ys.max()) * 1.15
    with _figure(title, 3.5) as figure:
        axes = figure.add_subplot()
        axes.plot(limits, limits, ":", color="#555555", linewidth=1.2)
        opacity = float(np.clip(200 / len(xs), 0.15, 0.8))
        axes.plot(xs, ys, ".", color=look.colour, alpha=opacity, markeredgewidth=0, rasterized=True)
        axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits, xlabel=x_label, ylabel=y_label)
        for axis in axes.xaxis, axes.yaxis:
            word_log_ticks(axis, "{:,g}".format)
        axes.grid()
    return figure


def bars(title: str, x_label: str, looks: Sequence[Look], values: Sequence[float], texts: Sequence[str]) -> Chart:
    with _rows(title, x_label, looks, 0) as (figure, axes):
        drawn = axes.barh(range(len(looks)), values, 0.7, color=[look.colour for look in looks])
        axes.bar_label(drawn, texts, padding=3, fontsize=9)
        axes.set_xlim(0, 1.38 * max(values) or 1)
    return figure


def stacked_bars(title: str, x_label: str, looks: Sequence[Look], parts: dict[str, Sequence[float]]) -> Chart:
    with _rows(title, x_label, looks, 0.4) as (figure, axes):
        left = np.zeros(len(looks))
        for (name, values), shade in zip(parts.items(), _SHADES, strict=False):
            drawn = axes.barh(range(len(looks)), values, 0.7, left, color=shade, label=name, edgecolor="#666", lw=0.4)
            widest = np.sum(list(parts.values()), 0).max()
            texts = [f"{value:.0f}" if value > 0.07 * widest else "" for value in values]
            axes.bar_label(
                drawn, texts, label_type="center", fontsize=8, color="white" if shade == _SHADES[0] else "black"
            )
            left += values
        figure.legend(loc="outside lower center", ncols=len(parts), columnspacing=0.8, handlelength=1, fontsize=9)
    return figure


def rendered(figure: Figure, file_type: str, dpi: int = 200) -> bytes:
    data = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_type)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(data, format=file_type, dpi=dpi, metadata=undated)
    return data.getvalue()


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    file_type = Path(path).suffix.lower().removeprefix(".")
    if file_type not in FILE_TYPES:
        raise InputError(f"{path}: the name must say the format; end it in .png, .svg or .pdf")
    with replacing(path) as file:
        file.write(rendered(figure, file_type))


@contextlib.contextmanager
def _figure(title: str, height_in: float) -> Iterator[Chart]:
    with matplotlib.rc_context(_STYLE):
        figure = Chart(figsize=(_WIDTH_IN, height_in), layout="constrained")
        figure.suptitle(title, x=0.01, ha="left", fontsize=11, fontweight="bold")
        yield figure


@contextlib.contextmanager
def _rows(title: str, x_label: str, looks: Sequence[Look], legend_in: float) -> Iterator[tuple[Chart, Axes]]:
    labels = [_wrapped(look.label, 26) for look in looks]
    row_in = 0.26 + 0.14 * max(label.count("\n") for label in labels)
    with _figure(title, 1.1 + legend_in + row_in * len(looks)) as figure:
        axes = figure.add_subplot()
        axes.set_yticks(range(len(looks)), labels, fontsize=9)
        axes.set(xlabel=x_label, ylim=(len(looks) - 0.5, -0.5))
        axes.grid(axis="x")
        yield figure, axes


def word_log_ticks(axis: Axis, words: Callable[[float], str]) -> None:
    least, most = axis.get_view_interval()
    sparse = LogLocator(subs=(1, 2, 5) if most < 200 * least else (1,))
    axis.set_major_locator(sparse if most > 10 * least else MaxNLocator(5, steps=[1, 2, 5]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: words(value)))
    axis.set_minor_locator(NullLocator())


def _wrapped(label: str, width: int) -> str:
    """Breaks a label into lines, between its settings where it can. Cutting it could make two labels read the same."""
    rows: list[str] = []
    for part in re.split("(?<=,) ", terminal_text(label)):
        if rows and len(rows[-1]) + len(part) < width:
            rows[-1] += f" {part}"
        else:
            rows += textwrap.wrap(part, width)
    return "\n".join(rows)
