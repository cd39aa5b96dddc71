"""Describes the public surface of whichever kvsim is installed: its signatures, its flags and its JSON keys."""

import importlib
import inspect
import re

MODULES = "kvsim", "kvsim.token_eviction", "kvsim.kernels"
COMMANDS = "compare curve check break-even inspect convert generate fetch calibrate list"
_SMALL = "trace.parquet --limit 40 --policy lru --capacity 1GiB"
JSON_COMMANDS = [
    f"compare {_SMALL} --mode serving,sequential",
    f"compare {_SMALL} --replicas 2 --cpu-capacity 2GiB --disk-capacity 4GiB --preemption swap",
    f"compare {_SMALL} --mode sequential --cpu-capacity none,2GiB",
    f"compare {_SMALL} --token-eviction max=672",
    f"compare {_SMALL} --model marconi-7b",
    f"compare {_SMALL} --engine sglang",
    "compare tokens.jsonl --engine marconi --capacity 1GiB",
    "curve trace.parquet --policy lru --points 2 --target 0.5",
    "check baselines/sglang.json",
    "break-even",
    "inspect trace.parquet",
]
# Users get these from kvsim and never construct them.
_HANDED_OUT = "Arrival", "Check", "Comparison", "Evictor", "Release", "ReplicaView", "Run", "Trace"
# Only the compiled build lists their fields, so plugins.py checks those by using them.
_COMPILED = "Arrival", "Release", "ReplicaView", "Run"


def signatures(module_name):
    """Maps each public name to its parameters, or to None if it is not callable."""
    module, found = importlib.import_module(module_name), {}
    for name in module.__all__:
        value = getattr(module, name)
        found[name] = None if name in _HANDED_OUT else _parameters(value)
        for member in dir(value) if inspect.isclass(value) else ():
            is_field = name in _COMPILED and not callable(getattr(value, member, None))
            if not (member.startswith("_") or hasattr(ValueError, member) or is_field):
                found[f"{name}.{member}"] = _parameters(getattr(value, member))
    return found


def _parameters(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]


def flags(help_text):
    """Lists a command's flags, with an X after those that take a value."""
    lines = re.findall(r"^  (-[\w-]+(?: X)?(?:, -[\w-]+(?: X)?)*)", help_text, re.MULTILINE)
    return sorted(flag for line in lines for flag in line.split(", "))


def keys(document, path=""):
    """Lists the path of every key in a JSON document."""
    if isinstance(document, list):
        return sorted({key for item in document for key in keys(item, path + "[]")})
    if isinstance(document, dict):
        return [key for name, item in document.items() for key in [f"{path}.{name}", *keys(item, f"{path}.{name}")]]
    return []
