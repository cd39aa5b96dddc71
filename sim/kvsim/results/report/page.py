"""What every HTML report is made with: its templates, its embedded plots and the versions that wrote it."""

import base64
import importlib.metadata
import platform
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from kvsim.config.version import VERSION, build_kind
from kvsim.results.plots import chart


def render(template: str, **values: object) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(versions=_versions(), **values)


def embedded(figure: Figure, caption: str | None) -> tuple[str, str, str | None]:
    """Returns a plot as the `figures` macro takes it."""
    return figure.get_suptitle(), base64.b64encode(chart.rendered(figure, "svg")).decode(), caption


def _versions() -> str:
    libraries = [f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "simpy", "matplotlib")]
    return ", ".join([f"kvsim {VERSION} ({build_kind()})", f"Python {platform.python_version()}", *libraries])
