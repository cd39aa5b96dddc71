"""`kvsim compare` and `kvsim curve`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvsim import api
from kvsim.cli.flags import Argument, command
from kvsim.cli.output import show, tell
from kvsim.config.settings import SETTINGS
from kvsim.results.comparison import Comparison
from kvsim.results.escaping import csv_cell
from kvsim.results.tables import FORMATS
from kvsim.sweep import SWEEP_OPTIONS, resumable
from kvsim_base.errors import InputError
from kvsim_base.files import check_writable, replacing
from kvsim_base.options import Option, build, choice, option, options_of, text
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
_COMPARE = _OUTPUTS | SETTINGS | {name: flag for name, flag in READING.items() if name not in SETTINGS} | SWEEP_OPTIONS
_CURVE = {"target": api.TARGET, "points": api.POINTS} | _COMPARE
_TRACES = Argument("trace", "*", "Files or folders; - is standard input. Default: the built-in workload.")
_CONFIG = Option("config", None, text, "A TOML file whose keys are these flags. A typed flag wins.", "Experiment")


@command(_TRACES, [_CONFIG], _COMPARE)
def compare(**flags: Any) -> int:
    """Compare policies and capacities on a trace.

    Give any setting several values, with commas, to compare them.
    """
    return _run(api.compare, _COMPARE, **flags)


@command(_TRACES, [_CONFIG], _CURVE)
def curve(**flags: Any) -> int:
    """Show hit rate against capacity, and size the cache for a --target.

    The mode is sequential, unless you set it.
    """
    return _run(api.curve, _CURVE, **flags)


@resumable()
def _run(
    simulate: Callable[..., Comparison], known: Mapping[str, Option], trace: list[str], config: str | None, **flags: Any
) -> int:
    options = flags | ({"trace": trace} if trace else {})
    if config is not None:
        from kvsim.cli.experiment import read_experiment

        options = read_experiment(config, known) | options
    outputs = build(Outputs, {name: options.pop(name) for name in _OUTPUTS if name in options})
    _check_paths(outputs, options.get("trace", []), config)
    comparison = simulate(**options)
    document = comparison.to_dict()
    show(FORMATS[outputs.format](document))
    tell(*comparison.notes)
    _write(comparison, outputs)
    return 2 if any("error" in row for row in document["results"]) else 0


def _check_paths(outputs: Outputs, trace: Any, config: str | None) -> None:
    taken = [*(trace if isinstance(trace, list) else [trace]), config]
    for path in filter(None, (outputs.report, outputs.requests_out, outputs.save_baseline)):
        taken.append(check_writable(path, taken))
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
