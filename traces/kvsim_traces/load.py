"""Reads a trace: finds its files and their format, and hands them to the reader."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from kvsim_base.errors import InputError, brief, unknown
from kvsim_base.garbage import gc_paused
from kvsim_base.options import build
from kvsim_base.sources import Source
from kvsim_traces.formats import FORMATS, candidates
from kvsim_traces.reading.assemble import assemble
from kvsim_traces.reading.collector import Collector
from kvsim_traces.reading.folders import files_of, without_empty
from kvsim_traces.reading.options import READING, ReadOptions
from kvsim_traces.reading.records import sample_of
from kvsim_traces.reading.rows import Record
from kvsim_traces.trace import Trace
from kvsim_traces.turns import apply_assumptions


def load_trace(source: Any, *more: Any, progress: object = True, **options: object) -> Trace:
    """Reads files, folders, standard input (`-`) or a pandas DataFrame; several are merged by time.

    The options are the reading flags of the command line, with underscores. Text shows its `progress`.
    """
    given = {name: value for name, value in options.items() if value is not None}
    settings = build(ReadOptions, given)
    inputs = [*(source if isinstance(source, list | tuple) else [source]), *more]
    notes: list[str] = []
    sources = without_empty([found for item in inputs for found in _open(item, notes)], notes)
    if not sources:
        raise InputError("no trace was named; give a file, a folder or a DataFrame")
    opened = [_read_parquet(source) if source.is_parquet else source for source in sources]
    stored = [item for item in opened if isinstance(item, Trace)]
    if stored and len(stored) < len(opened):
        raise InputError(f"{stored[0].origin.name}: cannot be merged with other formats; convert those to Parquet too")
    unread = [item for item in opened if isinstance(item, Source)]
    with gc_paused():
        trace = _stored(stored, settings) if stored else _read(unread, settings, bool(progress))
    paths = [os.path.abspath(Path(item).expanduser()) for item in inputs] if all(s.path for s in sources) else []
    name = os.path.basename(paths[0]) if paths else sources[0].name
    if len(inputs) > 1:
        name += f" and {len(inputs) - 1} more"
    plain_options = {key: getattr(settings, key) for key in given}
    changes: Any = {"notes": (*notes, *trace.origin.notes), "paths": tuple(paths), "options": plain_options}
    trace = dataclasses.replace(trace, origin=dataclasses.replace(trace.origin, name=name, **changes))
    return apply_assumptions(trace, settings)


def _open(item: Any, notes: list[str]) -> list[Source]:
    if isinstance(item, str | os.PathLike):
        return files_of(item, _is_nested, notes)
    if hasattr(item, "itertuples"):
        return [Source("DataFrame", frame=item)]
    raise InputError(f"{brief(item)} is not a trace; pass a path or a pandas DataFrame")


def _read_parquet(source: Source) -> Trace | Source:
    from kvsim_traces.storage.parquet_reader import read_parquet

    return read_parquet(source)


def _is_nested(sample: Record) -> bool:
    return any(format.reads_subfolders and format.recognises(sample) for format in candidates(sample).values())


def _read(sources: list[Source], options: ReadOptions, shows_progress: bool) -> Trace:
    samples = [_sample_with(options.columns or {}, source) for source in sources]
    claimed = (name for name, format in candidates(samples[0]).items() if format.claims(sources, samples))
    named = options.trace_format or next(claimed, None)
    names = [_format_of(source, sample, named, options) for source, sample in zip(sources, samples, strict=True)]
    for source, name in zip(sources, names, strict=True):
        if name != names[0]:
            cause = f"is in the {name} format, and {sources[0].name} in the {names[0]} format"
            raise source.error(f"{cause}; read them apart, or convert each to Parquet first")
    if FORMATS[names[0]].derives_history:
        options = dataclasses.replace(options, assume_history=False)
    format = FORMATS[names[0]](options, samples[0])
    for source, sample in zip(sources[1:], samples[1:], strict=True):
        other = type(format)(options, sample)
        if other.time_unit != format.time_unit:
            cause = f"has its times in {other.time_unit}, and {sources[0].name} in {format.time_unit}"
            raise source.error(f"{cause}; name their columns alike, or convert each to Parquet first")
    collector = Collector(format, sources, shows_progress)
    if len(collector.sources) > 1 and (options.id_scope or collector.format.id_scope) == "file":
        collector.format.assumptions.append("Different files share no ids (or: --id-scope global).")
    return assemble(collector, sources[0].name, names[0])


def _sample_with(columns: dict[str, str], source: Source) -> Record:
    sample = sample_of(source, columns)
    absent = [column for field, column in columns.items() if field not in sample]
    if absent and not any(format.nests_requests and format.recognises(sample) for format in FORMATS.values()):
        raise source.error(f"has no column {brief(absent[0])}, which --columns names; it has {brief([*sample], 200)}")
    return sample


def _format_of(source: Source, sample: Record, named: str | None, options: ReadOptions) -> str:
    if named is not None:
        if named.lower() not in FORMATS:
            raise unknown("--trace-format", named, FORMATS)
        return named.lower()
    if names := [name for name, format in candidates(sample).items() if format.recognises(sample)]:
        return max(names, key=lambda name: FORMATS[name].is_preferred(options))
    raise source.error(
        f"is in no known format, as no field gives a prompt or its length. It has {brief(list(sample), 160)}; name the "
        "fields as in --columns prompt_tokens=NAME,time=NAME,ids=NAME"
    )


def _stored(traces: list[Trace], options: ReadOptions) -> Trace:
    """Merges traces that were stored as Parquet, and refuses the options that can no longer act on them."""
    from kvsim_traces.storage.merge import merged

    first = traces[0]
    reading = "time_unit", "trace_block_size", "id_scope", "benchmark_run"
    for name in (*reading, "assume_prefix", "assume_history", "start_rate", "turns"):
        if getattr(options, name) != READING[name].default:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{first.origin.name}: is already converted, so {flag} cannot act; pass it to `convert`")
    return merged(traces)
