"""kvsim replays LLM request traces against a modelled KV cache. These names are its whole public interface."""

import importlib
from typing import TYPE_CHECKING

from kvsim.config.version import VERSION as __version__

if TYPE_CHECKING:
    from kvsim.api.checking import check
    from kvsim.api.comparing import break_even, compare, curve
    from kvsim.api.comparison import Comparison
    from kvsim.api.explaining import Explanation, explain
    from kvsim.api.planning import Plan, plan
    from kvsim.api.tuning import Tuning, tune
    from kvsim.api.validating import Validation, validate
    from kvsim.fleet.dispatch import Arrival, ReplicaView
    from kvsim.fleet.routers import Router
    from kvsim.results.gate.check import Check
    from kvsim.scheduling.orders import QueueOrder
    from kvsim.scheduling.queue import QueuedRequest
    from kvsim_base.errors import InputError
    from kvsim_policies.contract import Evictor, Policy
    from kvsim_policies.request import RequestInfo
    from kvsim_policies.run import Release, Run
    from kvsim_traces.load import load_trace
    from kvsim_traces.trace import Trace
    from kvsim_traces.workloads import generate

__all__ = [
    "Arrival",
    "Check",
    "Comparison",
    "Evictor",
    "Explanation",
    "InputError",
    "Plan",
    "Policy",
    "QueueOrder",
    "QueuedRequest",
    "Release",
    "ReplicaView",
    "RequestInfo",
    "Router",
    "Run",
    "Trace",
    "Tuning",
    "Validation",
    "__version__",
    "break_even",
    "check",
    "compare",
    "curve",
    "explain",
    "generate",
    "load_trace",
    "plan",
    "tune",
    "validate",
]

# Each name loads on first use, so that a command imports only what it needs.
_MODULES = {
    "kvsim.api.checking": "check",
    "kvsim.api.comparing": "break_even compare curve",
    "kvsim.api.comparison": "Comparison",
    "kvsim.api.explaining": "Explanation explain",
    "kvsim.api.planning": "Plan plan",
    "kvsim.api.tuning": "Tuning tune",
    "kvsim.api.validating": "Validation validate",
    "kvsim.fleet.dispatch": "Arrival ReplicaView",
    "kvsim.fleet.routers": "Router",
    "kvsim.results.gate.check": "Check",
    "kvsim.scheduling.orders": "QueueOrder",
    "kvsim.scheduling.queue": "QueuedRequest",
    "kvsim_base.errors": "InputError",
    "kvsim_policies.contract": "Evictor Policy",
    "kvsim_policies.request": "RequestInfo",
    "kvsim_policies.run": "Release Run",
    "kvsim_traces.load": "load_trace",
    "kvsim_traces.trace": "Trace",
    "kvsim_traces.workloads": "generate",
}

if not TYPE_CHECKING:  # a type checker would let any misspelled name pass

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(importlib.import_module(module), name))
        raise AttributeError(f"module 'kvsim' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
