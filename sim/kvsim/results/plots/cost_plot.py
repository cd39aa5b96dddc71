"""Plots cost against latency, with the limits, the front and the setup to buy drawn in."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from kvsim.results.cheapest import LATENCIES, SLOWDOWN, choices, chosen
from kvsim.results.goals.figures import is_share, metric_title, more_is_better
from kvsim.results.plan_study import PlanStudy
from kvsim.results.plots import chart
from kvsim.results.plots.chart import Chart, Look
from kvsim.results.plots.looks import looks_of
from kvsim.results.study import Study, distinct
from kvsim.simulation.result import Result

Point = tuple[float, float]
"""A cost, and the figure that it buys."""

_MOST_CURVES = 12
_ALARM = "#B00020"
_DOT: dict[str, Any] = {"linestyle": "", "marker": "o"}
_MARKS: dict[str, dict[str, Any]] = {
    "other setups": _DOT | {"color": "#AAAAAA", "markersize": 3},
    "overloaded": _DOT | {"marker": "x", "color": _ALARM, "markersize": 7},
    "front": {
        "color": "#D5DBE5",
        "linewidth": 5,
        "marker": "o",
        "markersize": 9,
        "drawstyle": "steps-post",
        "zorder": 1,
    },
    "cheapest that suffices": _DOT | {"color": "black", "fillstyle": "none", "markersize": 13, "zorder": 4},
}


class CostPlot:
    """Has a curve for each setup as its replicas grow, and a panel for each figure that counts."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._choices = choices(study)
        self._overloaded = [result for result in study.succeeded if result.is_overloaded]
        self._rows = {result: study.row(result) for result in study.succeeded if not result.is_overloaded}
        self._chosen = chosen(study)
        # Limits that come from the rows differ by demand, and would be a thicket.
        held_to = self._choices[:1] if study.goals.slo or len(self._choices) == 1 else []
        self._limits = [one for choice in held_to for one in choice.limits.targets if one.metric != "unservable"]
        wanted = self._known([*(target.metric for target in self._limits), *LATENCIES]) or self._known(["hit_rate"])
        self.metrics = wanted if self._choices else []
        """What can be plotted against cost. It is empty if the study leaves nothing to choose, or no setup keeps up."""

    def draw(self, metrics: list[str]) -> Chart:
        curves = self._curves()
        marked = {
            "other setups": [result for result in self._rows if all(result not in curve for _, curve in curves)],
            "cheapest that suffices": self._chosen,
        }
        legend = [(look.label, chart.line_style(look)) for look, _ in curves]
        shown = marked | {"overloaded": self._overloaded}
        legend += [(name, style) for name, style in _MARKS.items() if shown.get(name, True)]
        title = f"Cost against {metric_title(metrics[0]) if len(metrics) == 1 else 'latency'}"
        with chart.with_legend(title, legend, len(metrics)) as (figure, panels):
            for axes, metric in zip(panels, metrics, strict=True):
                for look, curve in curves:
                    _plot(axes, self._points(curve, metric), chart.line_style(look))
                for name, results in marked.items():
                    _plot(axes, self._points(results, metric), _MARKS[name] | {"label": name})
                for front in self._fronts(metric):
                    _plot(axes, front, _MARKS["front"] | {"label": "front"})
                self._draw_overloaded(axes)
                self._draw_limits(axes, metric)
                self._scale(axes, metric)
            panels[-1].set_xlabel("cost an hour" if self._study.goals.price else "GPUs")
        return figure

    def _known(self, metrics: list[str]) -> list[str]:
        return [name for name in distinct(metrics) if any(row.get(name) is not None for row in self._rows.values())]

    def _cost(self, result: Result) -> float:
        return self._study.goals.cost(result.scenario)

    def _points(self, results: list[Result], metric: str) -> list[Point]:
        values = {result: self._rows.get(result, {}).get(metric) for result in results}
        return sorted((self._cost(result), value) for result, value in values.items() if value is not None)

    def _fronts(self, metric: str) -> list[list[Point]]:
        """There is one for each demand. A plan's front has deployments that its table leaves out."""
        cost = "cost_per_hour" if self._study.goals.price else "gpus"
        front = self._study.plan["front"] if isinstance(self._study, PlanStudy) else []
        planned = [row for row in front if not row.get("overloaded")]
        more = [(row[cost], row[metric]) for row in planned if row.get(metric) is not None]
        return [_front(self._points(choice.steady, metric) + more, metric) for choice in self._choices]

    def _on_a_front(self, metric: str) -> list[Result]:
        points = {point for front in self._fronts(metric) for point in front}
        return [one for choice in self._choices for one in choice.steady if points & set(self._points([one], metric))]

    def _curves(self) -> list[tuple[Look, list[Result]]]:
        """Joins the results that differ in replicas alone. Of too many curves, those that matter keep a name."""
        curves: dict[tuple[str, str], list[Result]] = {}
        for result in self._rows:
            curves.setdefault((result.settings.policy.label, self._study.setup(result, "replicas")), []).append(result)
        named = list(curves)
        if len(named) > _MOST_CURVES:
            notable = self._chosen + [result for metric in self.metrics for result in self._on_a_front(metric)]
            named = distinct(key for result in notable for key in curves if result in curves[key])[:_MOST_CURVES]
        policies = distinct(result.settings.policy.label for result in self._study.results)
        looks = looks_of([(curves[key][0], key[1]) for key in named], policies)
        return [(look, curves[key]) for look, key in zip(looks, named, strict=True)]

    def _draw_overloaded(self, axes: Axes) -> None:
        """Marks their costs on the upper edge. Their latencies grow with the trace, and would flatten all others."""
        costs = distinct(map(self._cost, self._overloaded))
        on_edge: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "in_layout": False}
        axes.plot(costs, [1] * len(costs), label="overloaded", **_MARKS["overloaded"], **on_edge)

    def _draw_limits(self, axes: Axes, metric: str) -> None:
        implied = f"{SLOWDOWN} times the fastest" if metric in LATENCIES else "near the best"
        name = "target" if self._study.goals.slo else implied
        for target in filter(lambda target: target.metric == metric, self._limits):
            axes.axhline(target.limit, color=_ALARM, linewidth=1, linestyle="--", label=name)
            place: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
            axes.annotate(name, (1, target.limit), (0, 3), ha="right", color=_ALARM, fontsize=9, **place)

    def _scale(self, axes: Axes, metric: str) -> None:
        axes.margins(0.07, 0.12)
        costs = list(map(self._cost, self._study.succeeded))
        values = [value for _, value in self._points(list(self._rows), metric)]
        values += [target.limit for target in self._limits if target.metric == metric]
        for axis, set_scale, drawn in (axes.xaxis, axes.set_xscale, costs), (axes.yaxis, axes.set_yscale, values):
            if max(drawn) > 5 * min(drawn) > 0:
                set_scale("log")
                chart.word_log_ticks(axis, "{:,.10g}".format)
            else:
                axis.set_major_formatter("{x:,.10g}")
        if len(set(costs)) <= 8 and not self._study.goals.price:
            axes.set_xticks(sorted(set(costs)))
        if is_share(metric):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylabel(metric_title(metric) + (", ms" if metric.endswith("_ms") else ""))
        axes.grid()


def _front(points: list[Point], metric: str) -> list[Point]:
    """Keeps those that no other beats at the same cost or less."""
    sign = -1 if more_is_better(metric) else 1
    front: list[Point] = []
    for cost, value in sorted(points, key=lambda point: (point[0], sign * point[1])):
        if not front or sign * value < sign * front[-1][1]:
            front.append((cost, value))
    return front


def _plot(axes: Axes, points: list[Point], style: dict[str, Any]) -> None:
    axes.plot([cost for cost, _ in points], [value for _, value in points], **style)
