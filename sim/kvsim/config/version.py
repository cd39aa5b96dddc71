"""Which kvsim this is."""

import importlib.util

VERSION = "0.1.0"


def build_kind() -> str:
    """Whether the core runs as mypyc's binary or as plain Python. Results are the same."""
    spec = importlib.util.find_spec("kvsim_traces.lanes")
    return "interpreted" if spec and str(spec.origin).endswith(".py") else "compiled"
