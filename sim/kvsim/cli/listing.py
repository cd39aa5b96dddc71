"""`kvsim list`."""

import inspect
import textwrap
from collections.abc import Callable

from kvsim.cli.flags import Argument, command
from kvsim.cli.output import show
from kvsim.config.plugins import find_class
from kvsim.costs.gpu import GPUS
from kvsim.costs.hf_config import load_model, presets
from kvsim.engines import ENGINES
from kvsim.fleet.routers import ROUTERS, Router
from kvsim.results.goals.figures import METRICS, more_is_better
from kvsim.results.text.grids import aligned
from kvsim.scheduling.orders import QUEUE_ORDERS, QueueOrder
from kvsim_base.errors import unknown
from kvsim_base.units import format_bytes
from kvsim_policies import POLICIES
from kvsim_policies.contract import Policy
from kvsim_traces.fetch import PUBLIC_TRACES
from kvsim_traces.formats import FORMATS


def _classes(title: str, table: dict[str, str], base: type) -> str:
    rows = [[title, "options", "what it does"]]
    for name, target in table.items():
        cls: type = find_class(target, base)
        options = [f"{key}={str(p.default).lower()}" for key, p in inspect.signature(cls).parameters.items()]
        rows.append([name, " ".join(options), (cls.__doc__ or "").partition("\n")[0]])
    return aligned(rows, left=3)


def _engines() -> str:
    rows = [[name, (engine.__doc__ or "").partition("\n")[0]] for name, engine in ENGINES.items()]
    return aligned([["engine", "what it follows"], *rows], left=2)


def _models() -> str:
    rows = [["model", "weights", "KV a token", "attention layers", "recurrent layers"]]
    for model in map(load_model, presets()):
        sizes = format_bytes(model.weight_bytes), format_bytes(model.kv_bytes_per_token())
        rows.append([model.name, *sizes, str(model.attention_layers), str(model.mamba_layers)])
    return aligned(rows)


def _gpus() -> str:
    rows = [
        [name, "measured" if gpu.profile else "estimate", format_bytes(gpu.memory_bytes)] for name, gpu in GPUS.items()
    ]
    return aligned([["GPU", "timing", "memory"], *rows], left=2)


def _formats() -> str:
    rows = [[name, (format.__doc__ or "").partition("\n")[0]] for name, format in FORMATS.items()]
    return aligned([["trace format", "what it is"], *rows, ["parquet", "What `kvsim convert` writes."]], left=2)


def _public_traces() -> str:
    rows = [[name, trace.licence, trace.about] for name, trace in PUBLIC_TRACES.items()]
    return aligned([["public trace", "licence", "what it is"], *rows], left=3)


def _metrics() -> str:
    lines = []
    for way, is_more in (("less", False), ("more", True)):
        names = ", ".join(name for name in METRICS if more_is_better(name) == is_more)
        lines.append(textwrap.fill(f"Metrics of which {way} is better: {names}.", 100, subsequent_indent="  "))
    return "\n".join([*lines, "Any percentile of ttft, tpot, queue or e2e is a metric too, as in e2e_p95_ms."])


_TOPICS: dict[str, Callable[[], str]] = {
    "policies": lambda: _classes("policy", POLICIES, Policy),
    "routers": lambda: _classes("router", ROUTERS, Router),
    "orders": lambda: _classes("queue order", QUEUE_ORDERS, QueueOrder),
    "engines": _engines,
    "models": _models,
    "gpus": _gpus,
    "metrics": _metrics,
    "formats": _formats,
    "traces": _public_traces,
}


@command(Argument("topic", "?", f"One of: {', '.join(_TOPICS)}."))
def list_choices(topic: str | None) -> None:
    """List the names that the flags take."""
    if topic is not None and topic not in _TOPICS:
        raise unknown("topic", topic, _TOPICS)
    show("\n\n".join(table() for name, table in _TOPICS.items() if topic in (None, name)))
