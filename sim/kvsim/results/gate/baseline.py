"""A comparison, stored so that it can be run again and checked."""

import hashlib
import json
import os
from typing import Any

import msgspec

from kvsim.config.earlier import LEARNED_VERSION
from kvsim.config.paths import folder_of, relative_to
from kvsim.config.settings import SETTINGS
from kvsim.config.version import VERSION
from kvsim.results.gate.provenance import Provenance, provenance_of
from kvsim.results.goals.figures import METRICS, TIME
from kvsim.results.goals.goals import counted_times
from kvsim.results.goals.slo import statistic
from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.simulation.result import Result
from kvsim_base.errors import InputError
from kvsim_base.files import check_version, write_text
from kvsim_base.json_files import read_object
from kvsim_base.sources import open_source
from kvsim_traces.attributes import ATTRIBUTES
from kvsim_traces.trace import Trace

FORMAT_VERSION = 1
_GATED = "hit_tokens", "prompt_tokens", "flops_saved", "flops_total"
STORED_TIMES = [
    f"{time}_{of}_ms" for time in ("ttft", "tpot", "queue", "e2e") for of in ("mean", "p50", "p90", "p95", "p99")
]


class StoredTrace(msgspec.Struct, omit_defaults=True):
    """Tells a baseline's reader how to find its trace again."""

    paths: list[str]
    """Empty for a generated trace."""
    options: dict[str, Any]
    fingerprint: str
    attributes_fingerprint: str | None = None
    """Absent if the trace has no priorities or kinds, or if the baseline is older than they are."""
    fingerprints_by_attribute: dict[str, str] = {}
    """One for each attribute that could change a result. An attribute that was not read at the time has none."""

    def is_of(self, trace: Trace) -> bool:
        """Tells whether this is the trace that was stored."""
        return (
            self.fingerprint == trace.fingerprint()
            and self.attributes_fingerprint in (None, trace.attributes_fingerprint())
            and self.fingerprints_by_attribute.items() <= _fingerprints_by_attribute(trace).items()
        )


def _fingerprints_by_attribute(trace: Trace) -> dict[str, str]:
    return {
        name: hashlib.sha256(json.dumps(trace.attributes[name].values()).encode()).hexdigest()
        for name, declared in ATTRIBUTES.items()
        if name in trace.attributes and not (declared.is_measured or declared.is_name)
    }


class Baseline(msgspec.Struct):
    """A stored comparison, which the gate simulates again and checks."""

    format_version: int
    kvsim: str
    trace: StoredTrace
    settings: dict[str, Any]
    """All of them, so that a later release's defaults cannot move a result."""
    results: list[dict[str, Any]]
    learned_version: int = 1
    """The version of the `learned` policy at the time. The first release did not store it."""
    goals: dict[str, str] = {}
    """The targets and the prices, as their flags take them."""
    result_count: int | None = None
    """Tells rows that skip combinations of the settings from rows that were lost. Early baselines lack it."""
    provenance: Provenance | None = None
    """Early baselines lack it."""


def baseline_rows(study: Study) -> list[Document]:
    """Returns the study's rows with more percentiles, since a limit is chosen only after the baseline is stored."""
    rows = study.rows()
    for point, row in zip(study.points, rows, strict=True):
        if isinstance(point, Result) and point.error is None and (times := counted_times(study.whole_trace, point)):
            row |= {metric: statistic(metric, times) for metric in STORED_TIMES if metric not in row}
    return rows


def save_baseline(study: Study, path: str | os.PathLike[str]) -> None:
    folder, origin = folder_of(path), study.whole_trace.origin
    if not origin.paths and not origin.is_generated:
        raise InputError(
            f"{origin.name} cannot be read again as it is, as a baseline needs; save it to a file, and use that"
        )
    for point in study.points:
        if point.error is not None:
            raise InputError(f"{path}: not written, as {point.error}; mend that first")
        for plugin in point.settings.plugins():
            if not plugin.by_name:
                raise InputError(f"a baseline must be able to load {plugin} again; name it as FILE.py:CLASS")
    options = relative_to(folder, {**origin.options, "trace": list(origin.paths)})
    whole = study.whole_trace
    fingerprints = whole.fingerprint(), whole.attributes_fingerprint(), _fingerprints_by_attribute(whole)
    trace = StoredTrace(options.pop("trace"), options, *fingerprints)
    values = relative_to(
        folder, {name: values if len(values) > 1 else values[0] for name, values in study.values.items()}
    )
    # A value that is listed twice is run once.
    rows = list({json.dumps(row): relative_to(folder, row) for row in baseline_rows(study)}.values())
    provenance = provenance_of((point.settings for point in study.points), values)
    baseline = Baseline(
        FORMAT_VERSION, VERSION, trace, values, rows, LEARNED_VERSION, study.goals.plain(), len(rows), provenance
    )
    write_text(path, json.dumps(msgspec.to_builtins(baseline), indent=1) + "\n")


def read_baseline(path: str | os.PathLike[str]) -> Baseline:
    source = open_source(path)
    record = read_object(source)
    check_version(source.name, "baseline", record.get("format_version"), FORMAT_VERSION)
    try:
        baseline = msgspec.convert(record, Baseline)
    except msgspec.ValidationError as error:
        raise source.error(f"is no whole baseline ({error}); save it again with --save-baseline") from None
    for number, row in enumerate(baseline.results, 1):
        if not all(type(row.get(key)) is int and row[key] >= 0 for key in _GATED):
            raise source.error(f"result {number} lacks one of {', '.join(_GATED)}; save it again with --save-baseline")
        if any(isinstance(value, list | dict) for name, value in row.items() if name in SETTINGS):
            raise source.error(f"result {number} has several values for a setting; save it again with --save-baseline")
        for name, value in row.items():
            if (name in METRICS or TIME.fullmatch(name)) and not isinstance(value, int | float | None):
                raise source.error(f"the {name} of result {number} is no number; save it again with --save-baseline")
    return baseline
