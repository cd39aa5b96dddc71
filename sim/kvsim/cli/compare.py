"""`kvsim compare` and `kvsim curve`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from kvsim import api
from kvsim.cli.flags import typed, with_flags
from kvsim.cli.output import show, tell
from kvsim.results.comparison import Comparison
from kvsim.results.escaping import csv_cell
from kvsim.results.tables import FORMATS
from kvsim.settings import SETTINGS
from kvsim.sweep import RUNNING
from kvsim_traces.errors import InputError
from kvsim_traces.files import check_writable, replacing
from kvsim_traces.options import Option, build, choice, option, options_of, text
from kvsim_traces.reading.options import READING


@dataclass(frozen=True)
class Outputs:
    format: str = option("table", choice(*FORMATS), "table, json, csv or markdown.", "Output")
    report: str | None = option(None, text, "Write a self-contained HTML report.", "Output")
    plots: str | None = option(None, text, "Write each plot into this folder.", "Output")
    plot_format: str = option("png", choice("png", "svg", "pdf"), "png, svg or pdf.", "Output")
    requests_out: str | None = option(None, text, "Write a CSV with a row for each request.", "Output")
    save_baseline: str | None = option(None, text, "Store the comparison for `kvsim check`.", "Output")


_OUTPUTS = options_of(Outputs)
_COMPARE = READING | SETTINGS | RUNNING | _OUTPUTS
_CURVE = {"target": api.TARGET, "points": api.POINTS}
Traces = Annotated[list[str] | None, typer.Argument(help="Files or folders. Default: the built-in workload.")]
Config = Annotated[str | None, typer.Option(help="A TOML file whose keys are these flags. A typed flag wins.")]


@with_flags(_OUTPUTS, SETTINGS, READING, RUNNING)
def compare(trace: Traces = None, config: Config = None, **flags: object) -> None:
    """Compare policies and capacities on a trace. Give any setting several values, with commas, to compare them."""
    _run(api.compare, _COMPARE, trace, config, flags)


@with_flags(_CURVE, _OUTPUTS, SETTINGS, READING, RUNNING)
def curve(trace: Traces = None, config: Config = None, **flags: object) -> None:
    """Show hit rate and FLOPs saved against capacity, in sequential mode, and size the cache for a --target."""
    _run(api.curve, _COMPARE | _CURVE, trace, config, flags)


def _run(
    simulate: Callable[..., Comparison],
    known: Mapping[str, Option],
    trace: list[str] | None,
    config: str | None,
    flags: dict[str, object],
) -> None:
    options: dict[str, Any] = typed(flags, known) | ({"trace": trace} if trace else {})
    if config is not None:
        from kvsim.cli.experiment import read_experiment

        options = read_experiment(config, known) | options
    outputs = build(Outputs, {name: options.pop(name) for name in _OUTPUTS if name in options})
    _check_paths(outputs, options.get("trace", []))
    comparison = simulate(**options)
    document = comparison.to_dict()
    show(FORMATS[outputs.format](document))
    tell(*comparison.notes)
    _write(comparison, outputs)
    if any("error" in row for row in document["results"]):
        raise typer.Exit(2)


def _check_paths(outputs: Outputs, trace: Any) -> None:
    """Before the work, so that a mistyped path costs nothing."""
    taken = [Path(str(path)).resolve() for path in (trace if isinstance(trace, list) else [trace])]
    for path in filter(None, (outputs.report, outputs.requests_out, outputs.save_baseline)):
        if check_writable(path).resolve() in taken:
            raise InputError(f"{path}: is also the trace or another output; name another file")
        taken.append(check_writable(path).resolve())
    if outputs.plots:
        try:
            Path(outputs.plots).mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"{outputs.plots}: cannot be made ({error.strerror}); choose another folder") from None


def _write(comparison: Comparison, outputs: Outputs) -> None:
    if outputs.requests_out:
        frame = comparison.requests
        texts = frame.select_dtypes(exclude=["number", "bool"])
        with replacing(outputs.requests_out) as file:
            frame.assign(**{str(name): texts[name].map(csv_cell) for name in texts}).to_csv(file, index=False)
    if outputs.plots:
        from kvsim.results import chart, plots

        for kind, figure in plots.Plots(comparison._study).all().items():
            chart.save(figure, Path(outputs.plots, f"{kind}.{outputs.plot_format}"))
    if outputs.report:
        comparison.report(outputs.report)
    if outputs.save_baseline:
        comparison.save_baseline(outputs.save_baseline)
    if written := [*filter(None, (outputs.requests_out, outputs.plots, outputs.report, outputs.save_baseline))]:
        tell(f"Wrote {', '.join(written)}.")
