"""Lists the files that a comparison reads, so that no output is written over one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kvsim.config.settings import Settings
from kvsim.costs.hf_config import files_of, presets
from kvsim_base.sources import DATA_FILE


def input_files(trace: Iterable[object], reading: Mapping[str, object], grid: Iterable[Settings] = ()) -> list[str]:
    """Returns absolute paths. A trace's folder is listed too, since a new data file there would join the trace."""
    files = [file for path in trace if isinstance(path, str | os.PathLike) for file in _trace_files(path)]
    if tokenizer := reading.get("tokenizer"):
        place = Path(str(tokenizer)).expanduser()
        files += _entries(place) if place.is_dir() else [place]
    return [os.path.abspath(file.expanduser()) for file in [*files, *_setting_files(list(grid))]]


def model_files(names: Iterable[str]) -> list[Path]:
    """Lists the `config.json` of each model that is no preset, and its quantization file."""
    known = presets()
    places = [Path(name).expanduser() for name in names if name.lower() not in known]
    return [file for place in places for file in files_of(place)]


def _trace_files(path: str | os.PathLike[str]) -> list[Path]:
    place = Path("/dev/stdin" if path == "-" else path).expanduser()
    return [place, *(entry for entry in _entries(place) if DATA_FILE.search(entry.name))]


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.glob("*"))


def _setting_files(grid: list[Settings]) -> Iterator[Path]:
    yield from model_files({settings.model.name for settings in grid})
    yield from {Path(settings.gpu.name) for settings in grid if settings.gpu.own_profile}
    yield from {Path(settings.host.name) for settings in grid if settings.host.is_users}
    for plugin in {id(plugin): plugin for settings in grid for plugin in settings.plugins()}.values():
        yield from map(Path, plugin.own_files())
