"""Finds the files of a trace: in the subfolders too where its format keeps them there, and without the empty ones."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from kvsim_base.errors import InputError
from kvsim_base.sources import DATA_FILE, Source, first_names, open_source, open_sources
from kvsim_traces.reading.records import records_of, sample_of
from kvsim_traces.reading.rows import Record

_JSON_LINES = re.compile(r"\.jsonl(\.gz|\.zstd?)?$", re.IGNORECASE)
_FILES_TO_SAMPLE = 8
_MOST_BYTES_WITHOUT_ROWS = 1024


def files_of(path: str | os.PathLike[str], is_nested: Callable[[Record], bool], notes: list[str]) -> list[Source]:
    """Opens a file or a folder. `is_nested` tells from a file's sample whether its format fills subfolders."""
    folder = Path(path).expanduser()
    if not folder.is_dir() or not any(map(is_nested, _first_samples(folder))):
        return open_sources(path, notes)
    names = [os.path.relpath(file, folder) for file in _walk(folder)]
    if others := [name for name in names if not _JSON_LINES.search(name)]:
        notes.append(f"Not read in {path}, as they are no JSON lines: {first_names(others, 5)}.")
    return [open_source(os.path.join(path, name)) for name in names if _JSON_LINES.search(name)]


def without_empty(sources: list[Source], notes: list[str]) -> list[Source]:
    """Leaves out the files that hold no row, as a log's newest often does, unless that leaves none."""
    empty = [source.name for source in sources if len(sources) > 1 and _is_empty(source)]
    if not empty or len(empty) == len(sources):
        return sources
    notes.append(f"Not read, as they are empty: {first_names(empty, 5)}.")
    left_out = set(empty)
    return [source for source in sources if source.name not in left_out]


def _is_empty(source: Source) -> bool:
    if source.path is None or source.path.stat().st_size > _MOST_BYTES_WITHOUT_ROWS or source.is_parquet:
        return False
    return all(chunk.isspace() for chunk in source.chunks()) or next(records_of(source), None) is None


def _walk(folder: Path) -> Iterator[str]:
    """Yields a folder's own files first. It passes hidden ones by, and follows no link to a folder."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(files) if not name.startswith("."))


def _first_samples(folder: Path) -> Iterator[Record]:
    """Yields samples of the first JSON lines. It looks into subfolders only if the folder has no data of its own."""
    own = [
        os.path.join(folder, name) for name in sorted(next(os.walk(folder), ("", [], []))[2]) if DATA_FILE.search(name)
    ]
    files = (file for file in own or _walk(folder) if _JSON_LINES.search(file) and os.path.isfile(file))
    for _, file in zip(range(_FILES_TO_SAMPLE), files, strict=False):
        try:
            yield sample_of(open_source(file))
        except InputError:
            continue  # reading it will name the cause
