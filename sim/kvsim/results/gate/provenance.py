"""Records whose code and files made a baseline, so that a check can say whose change moved a result.

A digest is the same on every machine and build: it holds no path, and no line end as one system writes it.
"""

import hashlib
import json
import shlex
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from kvsim.config.settings import Settings
from kvsim.config.version import VERSION
from kvsim.costs.hf_config import presets
from kvsim.users_code.plugin import Plugin
from kvsim.users_code.sources import imported_by, kvsim_files
from kvsim_base.sources import open_source

_SETTINGS = "the settings in the baseline"


class Provenance(msgspec.Struct):
    """Digests of all that a result depends on, other than its trace and installed libraries."""

    kvsim: str
    yours: dict[str, str]
    """By the name that a message gives each part."""


@dataclass(frozen=True)
class Changes:
    """What differs from the time when a baseline was stored."""

    kvsim: bool
    yours: list[str] | None
    """None if the baseline is too old to tell."""

    def explain(self, baseline: str) -> str:
        """Says where a change in the results comes from, and what to do."""
        update = f"`kvsim check {shlex.quote(baseline)} --update`"
        apart = f"To tell them apart, run {update} with your files as they were, and then check again."
        if self.yours is None:
            return f"kvsim has changed, and the baseline is too old to tell whether your files have too. {apart}"
        yours = f"your code or inputs ({', '.join(self.yours)})"
        if self.kvsim and self.yours:
            return f"Both kvsim and {yours} have changed since the baseline was stored. {apart}"
        if self.kvsim:
            return f"The change comes from a new kvsim, and not from your code or inputs. Accept it with {update}."
        if self.yours:
            return f"The change comes from {yours}; kvsim is the one that stored the baseline."
        return (
            "Neither kvsim nor your code has changed. Look for a new library, a file that your code reads, "
            "or rounding on another CPU."
        )


def provenance_of(grid: Iterable[Settings], stored_settings: Mapping[str, Any]) -> Provenance:
    parts: dict[str, set[str]] = {}
    for name, content in _users_parts(list(grid)):
        parts.setdefault(name, set()).add(_digest(content))
    yours = {name: _digest(" ".join(sorted(digests))) for name, digests in sorted(parts.items())}
    yours[_SETTINGS] = _digest(json.dumps(stored_settings, sort_keys=True))
    own = sorted(f"{name} {_digest(file.read_bytes())}" for name, file in kvsim_files().items())
    return Provenance(_digest("\n".join(own)), yours)


def changes_between(then: Provenance | None, now: Provenance, version_then: str, has_new_trace: bool) -> Changes:
    trace = ["the trace"] if has_new_trace else []
    if then is None:  # then an earlier kvsim stored it
        return Changes(True, trace if now.yours.keys() == {_SETTINGS} else None)
    yours = [name for name in then.yours | now.yours if then.yours.get(name) != now.yours.get(name)]
    return Changes((version_then, then.kvsim) != (VERSION, now.kvsim), yours + trace)


def _users_parts(grid: list[Settings]) -> Iterator[tuple[str, str | bytes]]:
    for plugin in {plugin for settings in grid for plugin in settings.plugins() if plugin.is_users}:
        yield from _code_of(plugin)
    for name, model in {settings.model.name: settings.model for settings in grid}.items():
        if name not in presets():
            yield "the model", json.dumps([model.config, model.quantization_file], sort_keys=True)
    for name in {settings.gpu.name for settings in grid if settings.gpu.own_profile}:
        yield "the GPU profile", open_source(name).text()
    for name in {settings.host.name for settings in grid if settings.host.is_users}:
        yield "the host", open_source(name).text()


def _code_of(plugin: Plugin[Any]) -> Iterator[tuple[str, str | bytes]]:
    for module, file in imported_by(plugin).modules.items():
        yield f"module {module}", file.read_bytes()
    if plugin.recipe:
        program = plugin.recipe.program
        for module, source in program.sources.items():
            yield program.file.name if source.file == program.file else f"module {module}", source.text


def _digest(content: str | bytes) -> str:
    data = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(b"\n".join(data.removeprefix(BOM_UTF8).splitlines())).hexdigest()[:16]
