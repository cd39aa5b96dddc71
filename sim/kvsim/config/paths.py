"""Paths inside settings. In a baseline or an experiment's file they are relative to that file, so it can move."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_origin

from kvsim.config.plugins import Plugin
from kvsim.config.settings import Settings
from kvsim.costs.gpu import GPUS
from kvsim.costs.hf_config import presets
from kvsim.costs.host import HOSTS

_CLASSES = [field.name for field in dataclasses.fields(Settings) if get_origin(field.type) is Plugin]
_FILES = "trace", "requests_out", "report", "plots", "save_baseline"


def relative_to(folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Rewrites the paths among these options for a file that is stored in this folder."""
    return _moved(
        options,
        Path(),
        lambda path: Path(
            os.path.relpath(Path(path).expanduser().parent.resolve() / Path(path).name, folder)
        ).as_posix(),
    )


def found_from(folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Rewrites the paths that a file in this folder holds, so that they work from the current folder."""
    return _moved(options, folder, lambda path: os.path.normpath(folder / Path(path).expanduser()))


def _moved(options: Mapping[str, Any], folder: Path, move: Callable[[str], str]) -> dict[str, Any]:
    def moved(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [moved(name, item) for item in value]
        if not isinstance(value, str):
            return value
        if name in _CLASSES:
            specs = [spec.strip().partition(".py:") for spec in value.split(",")]
            return ",".join(f"{move(file + '.py')}:{rest}" if is_file else file for file, is_file, rest in specs)
        if name in ("model", "gpu", "host"):
            parts = [value] if (folder / value).exists() else [part.strip() for part in value.split(",")]
            named = [part.lower() in (*presets(), *GPUS, *HOSTS) or not (folder / part).exists() for part in parts]
            return ",".join(part if is_name else move(part) for part, is_name in zip(parts, named, strict=True))
        is_path = (name in _FILES and value != "-") or (
            name in ("tokenizer", "server") and os.path.exists(folder / value)
        )
        return move(value) if is_path else value

    return {name: moved(name, value) for name, value in options.items()}


def folder_of(path: str | os.PathLike[str]) -> Path:
    """Finds the folder of a file through any links, as `..` would lead elsewhere from a linked folder."""
    return Path(os.path.relpath(Path(path).expanduser().parent.resolve()))
