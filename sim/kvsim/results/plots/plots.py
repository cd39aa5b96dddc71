"""What is plotted. Each kind is a method, which returns None where the study has nothing to show."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from kvsim.results import differences
from kvsim.results.cheapest import in_focus
from kvsim.results.goals.goals import counted_times
from kvsim.results.plots import chart
from kvsim.results.plots.chart import Chart, Look
from kvsim.results.plots.cost_plot import CostPlot
from kvsim.results.plots.looks import looks_of
from kvsim.results.study import Study, distinct
from kvsim.simulation.result import Hits, Result, TierHits
from kvsim_base.errors import InputError, unknown
from kvsim_base.units import GIB, format_flops

_MOST_ROWS = 10
_ALWAYS_SHOWN = {"gpu": "GPU", "cpu": "CPU"}  # other tiers appear only where they hit


class Plots:
    """Draws the plots of a study, with one method for each kind."""

    def __init__(self, study: Study, curves: Study | None = None) -> None:
        """`curves` stands in for the study in the plots against capacity."""
        self._study = study
        self._curves = curves or study
        self._policies = distinct(result.settings.policy.label for result in study.results)
        self._focus = study.succeeded
        self.scope = ""
        """Which rows the other plots show, where that is not all."""
        if len(self._focus) > _MOST_ROWS and study.varied and (len(self._policies) > 1 or len(self._focus) > 24):
            self._focus, reason = in_focus(study, differences.by_setup(study))
            self.scope = f"{study.setup(self._focus[0])}, {reason}"
        self._looks = looks_of([(r, "" if self.scope else study.setup(r)) for r in self._focus], self._policies)

    def draw(self, kind: str | None) -> Chart:
        kind = kind or ("capacity" if len(self._study.values["capacity"]) > 2 else "hit-rate")
        if kind not in KINDS:
            raise unknown("plot", kind, KINDS)
        if not self._focus or (figure := KINDS[kind](self)) is None:
            raise InputError(f"this comparison has no {kind} plot; it has: {', '.join(self.all()) or 'none'}")
        return figure

    def all(self, but: Collection[str] = ()) -> dict[str, Chart]:
        kinds = [kind for kind in KINDS if kind not in but]
        return {kind: figure for kind in kinds if self._focus and (figure := KINDS[kind](self))}

    def _percents(self, rate: Callable[[Hits], float]) -> list[float]:
        return [100 * rate(result.hits) for result in self._focus]

    def _shown(self) -> list[tuple[Look, Result]]:
        return list(zip(self._looks, self._focus, strict=True))

    def _hit_rate(self) -> Chart:
        shares = self._percents(lambda hits: hits.hit_rate)
        return chart.bars("Hit rate", "% of prompt tokens", self._looks, shares, [f"{share:.1f}%" for share in shares])

    def _flops(self) -> Chart:
        texts = [format_flops(result.hits.flops_saved) for result in self._focus]
        shares = self._percents(lambda hits: hits.flops_saved_rate)
        return chart.bars("FLOPs saved", "% of prefill FLOPs", self._looks, shares, texts)

    def _hit_rate_curves(self) -> Chart | None:
        return self._against_capacity("Hit rate", "prompt tokens", lambda hits: hits.hit_rate, with_ceiling=True)

    def _flops_curves(self) -> Chart | None:
        return self._against_capacity("FLOPs saved", "prefill FLOPs", lambda hits: hits.flops_saved_rate)

    def _against_capacity(
        self, title: str, unit: str, rate: Callable[[Hits], float], with_ceiling: bool = False
    ) -> Chart | None:
        curves: dict[tuple[str, str], list[Result]] = {}
        for result in sorted(self._curves.succeeded, key=lambda result: result.scenario.capacity_bytes):
            if result.scenario.capacity_bytes < 1 << 52:  # an unlimited one has no place on the axis
                curves.setdefault((result.settings.policy.label, self._curves.setup(result, "capacity")), []).append(
                    result
                )
        if max(map(len, curves.values()), default=0) < 2:
            return None
        looks = looks_of([(results[0], variant) for (_, variant), results in curves.items()], self._policies)
        series: list[tuple[Look, Any, Any]] = [
            (
                look,
                [r.scenario.capacity_bytes / GIB for r in rows],
                [100 * rate(r.hits) for r in rows],
            )
            for look, rows in zip(looks, curves.values(), strict=True)
        ]
        if with_ceiling:
            ceiling = 100 * max(result.hits.ceiling_hit_rate for result in self._curves.succeeded)
            series.append((Look("ceiling"), [series[0][1][0], series[0][1][-1]], [ceiling] * 2))
        title = f"{title} by capacity, {' and '.join(self._curves.values['mode'])} mode"
        return chart.lines(title, "KV memory of a replica, GiB", f"% of {unit}", series, "{:,.10g}".format)

    def _cost(self) -> Chart | None:
        plot = CostPlot(self._study)
        return plot.draw(plot.metrics) if plot.metrics else None

    def _ttft(self) -> Chart | None:
        return self._distribution("Time to first token", "ttft")

    def _tpot(self) -> Chart | None:
        return self._distribution("Time per output token", "tpot")

    def _distribution(self, title: str, time: str) -> Chart | None:
        series, shares = [], np.linspace(0, 100, 201)
        for look, result in self._shown():
            times = counted_times(self._study.trace, result)
            if times and not np.isnan(times[time]).all():
                series.append((look, np.nanpercentile(times[time], shares), shares))
        return chart.lines(title, "ms", "% of requests at or below", series, "{:,.10g}".format) if series else None

    def _misses(self) -> Chart:
        trace = self._study.trace
        seen_tokens = np.minimum(trace.sharing()[0], trace.prompt_tokens)
        parts = []
        for result in self._focus:
            hits, count = result.hits, len(result.requests["hit_tokens"])
            seen = seen_tokens[count - hits.requests : count].sum() / max(hits.prompt_tokens, 1)
            edges = np.maximum.accumulate([0, hits.hit_rate, hits.ceiling_hit_rate, seen, 1])
            parts.append(100 * np.diff(edges))
        named = dict(zip(("hit", "below the ceiling", "partial block", "never seen"), np.transpose(parts), strict=True))
        return chart.stacked_bars("Why tokens missed", "% of prompt tokens", self._looks, named)

    def _hits_over_time(self) -> Chart | None:
        trace, series = self._study.trace, []
        for look, result in self._shown():
            windows, count = differences.time_windows(trace, result), len(result.requests["hit_tokens"])
            arrival_ns = result.requests.get("arrival_ns", trace.arrival_ns / result.settings.speedup)
            columns = np.ones(count), arrival_ns / 1e9, result.requests["hit_tokens"], trace.prompt_tokens
            requests, time_s, hits, tokens = (np.bincount(windows, x[count - len(windows) : count]) for x in columns)
            series.append(
                (look, time_s[tokens > 0] / requests[tokens > 0], 100 * hits[tokens > 0] / tokens[tokens > 0])
            )
        return chart.lines("Hit rate over time", "s", "% of prompt tokens", series) if trace.duration_s else None

    def _pool(self) -> Chart | None:
        series = []
        for look, result in self._shown():
            if not (result.outcome and result.measured.serving):
                continue
            time_ns, used = (result.outcome.timeline[key] for key in ("time_ns", "used_blocks"))
            spans = np.arange(len(used)) // -(-len(used) // 64)
            time_s, blocks = (np.bincount(spans, x) / np.bincount(spans) for x in (time_ns / 1e9, used))
            series.append((look, time_s, 100 * blocks / result.scenario.capacity_blocks))
        return chart.lines("Pool use over time", "s", "% held by running requests", series) if series else None

    def _tiers(self) -> Chart | None:
        if not any(result.measured.tiers for result in self._focus):
            return None
        parts: dict[str, Any] = {}
        for row, result in enumerate(self._focus):
            for tier in result.measured.tiers or [TierHits("gpu", result.hits.hit_tokens)]:
                if tier.hit_tokens or tier.name in _ALWAYS_SHOWN:
                    shares = parts.setdefault(_ALWAYS_SHOWN.get(tier.name, tier.name), np.zeros(len(self._focus)))
                    shares[row] = 100 * result.hits.share(tier.hit_tokens)
        return chart.stacked_bars("Hits by tier", "% of prompt tokens", self._looks, parts)

    def _replicas(self) -> Chart | None:
        loads = [(look, np.array(fleet.prefill_tokens)) for look, r in self._shown() if (fleet := r.measured.fleet)]
        if not loads:
            return None
        series = [(look, np.arange(len(tokens)), 100 * tokens / max(tokens.mean(), 1)) for look, tokens in loads]
        figure = chart.lines("Load of each replica", "replica", "prefill tokens, % of the mean", series)
        figure.axes[0].locator_params(axis="x", integer=True)
        return figure


KINDS: dict[str, Callable[[Plots], Chart | None]] = {
    "cost": Plots._cost,
    "hit-rate": Plots._hit_rate,
    "flops": Plots._flops,
    "capacity": Plots._hit_rate_curves,
    "flops-capacity": Plots._flops_curves,
    "ttft": Plots._ttft,
    "tpot": Plots._tpot,
    "misses": Plots._misses,
    "hits-over-time": Plots._hits_over_time,
    "pool": Plots._pool,
    "tiers": Plots._tiers,
    "replicas": Plots._replicas,
}
