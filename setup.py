"""Compiles the hot modules with mypyc. Without a C compiler the same modules run interpreted."""

import os
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.errors import CCompilerError, ExecError, PlatformError

HOT_MODULES = [
    "traces/kvsim_traces/lanes.py",
    "traces/kvsim_traces/blocks.py",
    "traces/kvsim_traces/reuse.py",
    "traces/kvsim_traces/reading/ledger.py",
    "policies/kvsim_policies/run.py",
    "policies/kvsim_policies/support/future.py",
    "policies/kvsim_policies/support/ghosts.py",
    "policies/kvsim_policies/support/tree.py",
    "policies/kvsim_policies/support/utility.py",
    "policies/kvsim_policies/learned/history.py",
    "policies/kvsim_policies/learned/ranking.py",
    "policies/kvsim_policies/token_eviction/cap.py",
    "sim/kvsim/cache/heap.py",
    "sim/kvsim/cache/index.py",
    "sim/kvsim/cache/pool.py",
    "sim/kvsim/cache/radix.py",
    "sim/kvsim/cache/sequential.py",
    "sim/kvsim/cache/states.py",
    "sim/kvsim/cache/tier.py",
    "sim/kvsim/cache/copies.py",
    "sim/kvsim/cache/offload.py",
    "sim/kvsim/costs/step.py",
    "sim/kvsim/scheduling/limits.py",
    "sim/kvsim/fleet/dispatch.py",
    "sim/kvsim/scheduling/job.py",
    "sim/kvsim/scheduling/vllm.py",
    "sim/kvsim/fleet/replica.py",
]


def can_compile() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
        build = Distribution({"ext_modules": [Extension("probe", [str(source)])]}).get_command_obj("build_ext")
        build.build_temp = build.build_lib = folder
        build.ensure_finalized()
        try:
            build.run()
        except (CCompilerError, ExecError, PlatformError, OSError):
            return False
    return True


def extensions() -> list[Extension]:
    # An editable install stays interpreted, or edits would hide behind stale binaries.
    building = {"bdist_wheel", "build_ext"} & set(sys.argv)
    if not building or os.environ.get("KVSIM_INTERPRETED") or not can_compile():
        return []
    from mypyc.build import mypycify

    # The build environment holds none of the run-time dependencies; `mypy` proper checks with them.
    flags = ["--config-file=", "--explicit-package-bases", "--ignore-missing-imports", "--follow-imports=silent"]
    os.environ["MYPYPATH"] = os.pathsep.join(["sim", "policies", "traces"])
    return mypycify([*flags, *HOT_MODULES], group_name="kvsim_core", debug_level="0")


setup(ext_modules=extensions())
