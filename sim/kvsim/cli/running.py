"""Runs the experiment of `compare`, `curve` or `plan`, and writes the outputs that they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kvsim.api.comparison import Comparison
from kvsim.api.experiment import BY, Experiment
from kvsim.cli.output import ERROR, deliver, show, tell
from kvsim.results.text.escaping import csv_cell
from kvsim.results.text.tables import RENDERERS
from kvsim.sweep import resumable
from kvsim_base.errors import InputError
from kvsim_base.files import check_outputs, replacing
from kvsim_base.options import Option, build, choice, option, options_of, text


@dataclass(frozen=True)
class Outputs:
    format: str = option("table", choice(*RENDERERS), "table, json, csv or markdown.", "Output")
    report: str | None = option(None, text, "Write a self-contained HTML report.", "Output")
    plots: str | None = option(None, text, "Write each plot into this folder.", "Output")
    plot_format: str = option("png", choice("png", "svg", "pdf"), "png, svg or pdf.", "Output")
    requests_out: str | None = option(None, text, "Write a CSV with a row for each request.", "Output")
    save_baseline: str | None = option(None, text, "Store the comparison for `kvsim check`.", "Output")


OUTPUTS = options_of(Outputs)
CONFIG = Option("config", None, text, "A TOML file whose keys are these flags. A typed flag wins.", "Experiment")


@resumable()
def run_experiment(
    kind: type[Experiment], known: Mapping[str, Option], trace: list[str], config: str | None, **flags: Any
) -> int:
    options = flags | ({"trace": trace} if trace else {})
    if config is not None:
        from kvsim.cli.config_file import read_experiment

        options = read_experiment(config, known) | options
    outputs = build(Outputs, {name: options.pop(name) for name in OUTPUTS if name in options})
    source, by = options.pop("trace", None), options.pop(BY.name, None)
    experiment = kind(source, options, by=by)
    files = [outputs.report, outputs.requests_out, outputs.save_baseline, *_plot_files(outputs).values()]
    if outputs.plots:
        _make_folder(outputs.plots)
    check_outputs(files, [*experiment.inputs, config] if config else experiment.inputs)
    comparison = experiment.run()
    status = ERROR if any(point.error is not None for point in comparison._study.points) else 0
    if undelivered := _deliver(comparison, outputs):
        raise SystemExit(status or undelivered)  # unlike a return, this keeps the simulations for another try
    return status


def _make_folder(path: str) -> None:
    try:
        Path(path).expanduser().mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be made ({error.strerror}); choose another folder") from None


def _plot_files(outputs: Outputs) -> dict[str, Path]:
    if not outputs.plots:
        return {}
    from kvsim.results.plots.plots import KINDS

    return {kind: Path(outputs.plots, f"{kind}.{outputs.plot_format}") for kind in KINDS}


def _deliver(comparison: Comparison, outputs: Outputs) -> int:
    """Writes all outputs, the slowest last, and returns the exit status."""
    written: list[str] = []

    def write(path: str, writer: Callable[[str], int | None]) -> int | None:
        if not (status := writer(path)):
            written.append(path)
        return status

    files: list[tuple[str | None, Callable[[str], int | None]]] = [
        (outputs.save_baseline, comparison.save_baseline),
        (outputs.requests_out, partial(_write_requests, comparison)),
        (outputs.plots, lambda _: _write_plots(comparison, _plot_files(outputs))),
        (outputs.report, comparison.report),
    ]
    printed = [lambda: show(comparison._render(outputs.format)), lambda: tell(*comparison._study.notes())]
    status = deliver([*printed, *(partial(write, path, writer) for path, writer in files if path)])
    if written:
        tell(f"Wrote {', '.join(written)}.")
    return status


def _write_requests(comparison: Comparison, path: str) -> None:
    frame = comparison.requests
    texts = frame.select_dtypes(exclude=["number", "bool"])
    with replacing(path) as file:
        frame.assign(**{str(name): texts[name].map(csv_cell) for name in texts}).to_csv(file, index=False)


def _write_plots(comparison: Comparison, files: dict[str, Path]) -> int:
    from kvsim.results.plots import chart, plots

    figures = plots.Plots(comparison._study).all()
    return deliver(partial(chart.save, figure, files[kind]) for kind, figure in figures.items())
