"""The HTML report: one file, with its plots inside, that starts with the answer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from kvsim.results import differences
from kvsim.results.differences import Conclusions, Difference
from kvsim.results.explanation.tables import passages
from kvsim.results.plan_study import PlanStudy
from kvsim.results.plots.cost_plot import CostPlot
from kvsim.results.plots.plots import Plots
from kvsim.results.report import page
from kvsim.results.report.buying import buying_advice
from kvsim.results.report.tables import results_table, savings_table
from kvsim.results.study import Study, distinct
from kvsim.results.summaries import trace as trace_summary
from kvsim.results.summaries.break_even import verdict
from kvsim.results.summaries.kernel_timings import kernel_timings
from kvsim.results.text import tables
from kvsim.results.text.captions import conventions, sizing_lines
from kvsim.results.text.fitting import fitting_label
from kvsim_base.notes import Level

_EXPLAINED = {
    "misses": "Below the ceiling: one unlimited cache would have hit. Partial block: seen before, and "
    "that cache misses too. The next section splits both further.",
    "pool": "Idle cached blocks count as free, as in vLLM's own gauge.",
}


def render_report(
    asked: Study, conclusions: Conclusions, call_all: Callable[[list[Callable[[], Any]]], list[Any]]
) -> str:
    """Where a fleet that fits stands in for the one asked for, all but the first table is about that fleet.

    Plots take most of the time, so `call_all` gets a function for each, and may call them side by side.
    """
    study = asked.fitting or asked
    document, first = study.document(), study.results[0].scenario
    plots, costs = Plots(study, conclusions.curves), CostPlot(study)
    summary = trace_summary.summarise(study.trace, first.settings.block_size, first.settings.model)
    gpus = distinct(result.settings.gpu for result in study.results)
    answers = [_on_overload(asked), buying_advice(study), conclusions.answer + sizing_lines(document)]
    figures: list[tuple[Figure, str | None]] = [(costs.draw([metric]), None) for metric in costs.metrics]
    figures += [(figure, _EXPLAINED.get(kind)) for kind, figure in plots.all(but=["cost"]).items()]
    embedded = call_all([partial(page.embedded, figure, caption) for figure, caption in figures])
    return page.render(
        "report.html",
        title=study.trace.origin.name,
        answers=list(filter(None, answers)),
        warnings=[str(note) for note in distinct(asked.notes() + study.notes()) if note.level is not Level.NOTE],
        costs=embedded[: len(costs.metrics)],
        savings=savings_table(study.plan) if isinstance(study, PlanStudy) else [],
        tables=_tables(asked, conclusions.against_lru),
        conventions=conventions(document),
        splits=tables.split_tables(asked.document()),
        has_fitting=asked is not study,
        windows=differences.WINDOWS,
        matters_points=differences.MATTERS_POINTS,
        scope=plots.scope,
        plots=embedded[len(costs.metrics) :],
        explanation=passages(conclusions.explanation, conclusions.explained) if conclusions.explanation else [],
        break_even=_break_even(study),
        trace_facts=trace_summary.facts(summary),
        trace_spreads=trace_summary.spreads(summary),
        timing=document["config"]["timing"],
        kernels=[(kernel_timings(gpu.profile), gpu.profile.caveat) for gpu in gpus if gpu.profile],
        notes=[str(note) for note in study.notes() if note.level is Level.NOTE],
        command=asked.command(report="report.html"),
        fingerprint=study.whole_trace.fingerprint(),
    )


def _on_overload(asked: Study) -> list[str]:
    if not asked.fitting:
        return []
    replicas = asked.fitting.values["replicas"][0]
    return [
        f"The setup asked for is overloaded. With {replicas} replicas it has room to spare.",
        f"All conclusions and plots here are for those {replicas} replicas.",
    ]


def _tables(asked: Study, gaps: list[Difference | None]) -> list[dict[str, Any]]:
    if not asked.fitting:
        return [results_table("Results", "", asked, gaps)]
    return [
        results_table("As asked: overloaded", "Its latencies measure the backlog, and grow with the trace.", asked, []),
        results_table("On a fleet that fits", fitting_label(asked.fitting.document()), asked.fitting, gaps),
    ]


def _break_even(study: Study) -> list[str]:
    return distinct(
        f"{result.settings.model} on {result.settings.gpu}: {verdict('host memory' if tier == 'cpu' else tier, tokens)}"
        for result in study.succeeded
        for tier, tokens in result.measured.break_even_tokens.items()
    )
