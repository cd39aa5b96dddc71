"""kvsim replays LLM request traces against a modelled KV cache. These names are its whole public interface."""

from kvsim.api.checking import check
from kvsim.api.comparing import break_even, compare, curve
from kvsim.api.comparison import Comparison
from kvsim.config.version import VERSION as __version__
from kvsim.fleet.dispatch import Arrival, ReplicaView
from kvsim.fleet.routers import Router
from kvsim.results.gate import Check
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
    "InputError",
    "Policy",
    "Release",
    "ReplicaView",
    "RequestInfo",
    "Router",
    "Run",
    "Trace",
    "__version__",
    "break_even",
    "check",
    "compare",
    "curve",
    "generate",
    "load_trace",
]
