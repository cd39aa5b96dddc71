"""Imports run one way, heavy libraries load only when used, and the facade stays as it was released."""

import ast
import functools
import graphlib
import re
import subprocess
import sys

import pytest

import kvsim
from helpers import ROOT

# A module may import from its own layer and from those before it.
LAYERS = [
    "kvsim_base",
    "kvsim_traces",
    "kvsim_policies",
    "kvsim.users_code",
    "kvsim.token_eviction kvsim.cache",
    "kvsim.costs",
    "kvsim.scheduling",
    "kvsim.fleet",
    "kvsim.config",
    "kvsim.deployment kvsim.kernels",
    "kvsim.engines kvsim.adapters",
    "kvsim.simulation kvsim.server_lines",
    "kvsim.results",  # before the sweep, so that rendering cannot run simulations
    "kvsim.sweep",
    "kvsim.analysis",
    "kvsim.api",
    "kvsim.cli kvsim.__main__ kvsim_launch",
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts[1:]).removesuffix(".__init__"): path
    for path in ROOT.glob("*/kvsim*/**/*.py")
    if path.parts[len(ROOT.parts)] in ("sim", "policies", "traces")
}


@functools.cache
def imports(module):
    return list(_imports(module))


def _imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (member if member in FILES else node.module for member in members)


def layer(module):
    return next(n for n, names in enumerate(LAYERS) for name in names.split() if f"{module}.".startswith(f"{name}."))


def test_imports_run_one_way():
    inner = set(FILES) - {"kvsim"}
    assert [(a, b) for a in inner for b in imports(a) if b in FILES and (b == "kvsim" or layer(b) > layer(a))] == []
    graphlib.TopologicalSorter({module: set(imports(module)) for module in FILES}).prepare()


@pytest.mark.parametrize(
    ("library", "users"),
    [
        ("torch|triton", "kvsim.kernels"),
        ("simpy", "kvsim.fleet.(cluster|alarms)"),
        ("vllm", "kvsim.adapters.vllm_(scheduler|tier)$"),
        ("sglang", "kvsim.adapters.sglang_plugin$"),
        ("kvsim.adapters.(vllm_scheduler|vllm_tier|sglang_plugin)$", "none: only an engine may load these"),
    ],
)
def test_libraries_keep_to_their_place(library, users):
    assert [a for a in FILES for b in imports(a) if re.match(library, b) and not re.match(users, a)] == []


def test_no_loose_module_lies_at_the_root():
    assert {path.name for path in (ROOT / "sim/kvsim").glob("*.py")} == {"__init__.py", "__main__.py"}


def test_the_main_job_loads_no_heavy_library():
    code = "import sys, kvsim.cli; print(kvsim.compare(limit=9), *sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "matplotlib", "pyarrow", "torch", "jinja2"} & set(loaded)


def test_released_names_stay():
    functions = "break_even check compare curve generate load_trace"
    classes = "Arrival Check Comparison Evictor InputError Policy Release ReplicaView Router Run Trace"
    assert all(callable(getattr(kvsim, name)) for name in f"{functions} {classes}".split())
