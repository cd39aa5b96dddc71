"""The HTML report: one file, with its plots inside, that starts with the answer."""

from typing import Any

from kvsim.results import differences, page, tables, trace_summary
from kvsim.results.break_even import verdict
from kvsim.results.captions import Document, conventions, failure_lines, sizing_lines
from kvsim.results.command import report_command
from kvsim.results.differences import Conclusions, Difference
from kvsim.results.explanation.tables import passages
from kvsim.results.kernel_timings import kernel_timings
from kvsim.results.plots import Plots
from kvsim.results.study import Study, distinct
from kvsim_base.notes import Level

_EXPLAINED = {
    "misses": "Evicted: one unlimited cache would have hit. Partial block: seen before, and that cache misses too. The "
    "next section splits both further.",
    "pool": "Idle cached blocks count as free, as in vLLM's own gauge.",
}


def render_report(study: Study, conclusions: Conclusions) -> str:
    document, first = study.document(), study.results[0].scenario
    plots = Plots(study, conclusions.curves)
    summary = trace_summary.summarise(study.trace, first.settings.block_size, first.settings.model)
    gpus = distinct(result.settings.gpu for result in study.results)
    return page.render(
        "report.html",
        title=study.trace.origin.name,
        answer=conclusions.answer + sizing_lines(document),
        warnings=[str(note) for note in study.notes() if note.level is not Level.NOTE],
        table=_table(document["results"], conclusions.against_lru),
        conventions=failure_lines(document) + conventions(document),
        splits=tables.split_tables(document),
        windows=differences.WINDOWS,
        matters_points=differences.MATTERS_POINTS,
        scope=plots.scope,
        plots=[page.embedded(figure, _EXPLAINED.get(kind)) for kind, figure in plots.all().items()],
        explanation=passages(conclusions.explanation, conclusions.explained) if conclusions.explanation else [],
        break_even=_break_even(study),
        trace_facts=trace_summary.facts(summary),
        trace_spreads=trace_summary.spreads(summary),
        timing=document["config"]["timing"],
        kernels=[(kernel_timings(gpu.profile), gpu.profile.caveat) for gpu in gpus if gpu.profile],
        notes=[str(note) for note in study.notes() if note.level is Level.NOTE],
        command=report_command(study),
        fingerprint=study.whole_trace.fingerprint(),
    )


def _table(rows: list[Document], gaps: list[Difference | None]) -> dict[str, Any]:
    """Lays out the results. Each cell holds its text and the value that it sorts by."""
    columns = tables.columns_of(rows)
    titles = [column.title for column in columns]
    body = [[(column.cell(row), column.value(row)) for column in columns] for row in rows]
    if any(gaps):
        place = titles.index("hit rate") + 1
        titles.insert(place, "points against LRU")
        for cells, row, gap in zip(body, rows, gaps, strict=True):
            cells.insert(place, (str(gap), gap.points) if gap else ("-", None if "error" in row else 0))
    return {"titles": titles, "rows": body}


def _break_even(study: Study) -> list[str]:
    return distinct(
        f"{result.settings.model} on {result.settings.gpu}: {verdict('host memory' if tier == 'cpu' else tier, tokens)}"
        for result in study.succeeded
        for tier, tokens in result.measured.break_even_tokens.items()
    )
