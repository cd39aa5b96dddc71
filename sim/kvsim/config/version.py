from kvsim_traces import lanes

VERSION = "0.1.0"


def build_kind() -> str:
    """Whether the core runs as mypyc's binary or as plain Python. Results are the same."""
    return "interpreted" if lanes.__file__.endswith(".py") else "compiled"
