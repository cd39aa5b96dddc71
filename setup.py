"""Compiles the hot modules with mypyc. Without a C compiler the same modules run interpreted."""

import ast
import os
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.errors import CCompilerError, ExecError, PlatformError

# A module asks to be compiled by ending the first paragraph of its docstring with "Compiled."
HOT_MODULES = [
    path.as_posix()
    for root in ("sim", "policies", "traces")
    for path in sorted(Path(root).glob("kvsim*/**/*.py"))
    if (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n\n")[0].endswith("Compiled.")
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

    # Following imports into installed libraries, such as torch, would take minutes; `mypy` proper checks with them.
    flags = ["--config-file=", "--explicit-package-bases", "--ignore-missing-imports", "--follow-imports=silent"]
    os.environ["MYPYPATH"] = os.pathsep.join(["sim", "policies", "traces"])
    modules = mypycify([*flags, "--no-site-packages", *HOT_MODULES], group_name="kvsim_core", debug_level="0")
    if sys.platform == "linux":  # lets the compiler inline across the library's functions, properties above all
        modules[0].extra_compile_args.extend(["-fno-semantic-interposition", "-fno-plt"])
    return modules


setup(ext_modules=extensions())
