"""The command line: thin commands over the facade."""

import importlib
import os
import sys
from collections.abc import Callable

from kvsim.cli.output import report_failure, show
from kvsim.config.version import VERSION, build_kind
from kvsim_base.errors import unknown

# Each command's place in this package, and its summary. Only the one that is asked for is imported.
COMMANDS = {
    "compare": ("compare:compare", "Compare policies and capacities on a trace."),
    "curve": ("compare:curve", "Show hit rate against capacity, and size the cache for a --target."),
    "plan": ("plan:plan", "Find the cheapest fleet that meets your targets, and what each policy saves."),
    "explain": ("explain:explain", "Say why prompts missed the cache, and where they part needlessly."),
    "tune": ("tune:tune", "Search the options of a policy, and test the best on requests left out."),
    "check": ("check:check", "Run a saved comparison again, and fail if it got worse."),
    "validate": ("validate:validate", "Set what a real server measured beside its simulation, and --fit the host."),
    "deploy": ("deploy:deploy", "Print the flags that run a policy inside vLLM or SGLang."),
    "break-even": ("break_even:break_even", "Show from what length loading a prefix is sooner than computing it."),
    "model": ("model:model", "Show how a model was read, which GPUs hold it, and the pool that results."),
    "inspect": ("traces:inspect", "Show how a trace was read, and how much of it can be reused."),
    "convert": ("traces:convert", "Write a trace as Parquet, which holds no text, or as Mooncake JSON lines."),
    "generate": ("traces:generate", "Make up a trace from a seeded workload."),
    "fetch": ("traces:fetch", "Download a public trace into your cache, and print its path."),
    "calibrate": ("calibrate:calibrate", "Time the kernels on this device, and write a profile for --gpu."),
    "list": ("listing:list_choices", "List the names that the flags take."),
}
_HELP = """usage: kvsim COMMAND [flags]

Replay LLM request traces against a modelled KV cache, and compare eviction policies.

{commands}

`kvsim COMMAND --help` shows a command's common flags, and `--help-all` every one.
`kvsim --version` says which build runs."""


def main(on_loaded: Callable[[], None] = lambda: None) -> None:
    """`on_loaded` is called between importing a command and running it."""
    sys.path.append(os.getcwd())  # so that `--policy module:Class` finds a module here, as `python -m` would
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # it misses PyTorch, which tokenizers do not need
    try:
        sys.exit(_run(on_loaded, *sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(report_failure(error))


def _run(on_loaded: Callable[[], None], name: str = "--help", *words: str) -> int:
    if name in COMMANDS:
        module, function = COMMANDS[name][0].split(":")
        command = getattr(importlib.import_module(f"{__name__}.{module}"), function)
        on_loaded()
        return int(command.run(name, list(words)))
    if name == "--version":
        show(f"kvsim {VERSION} ({build_kind()})")
    elif name in ("--help", "-h", "help"):
        show(_HELP.format(commands="\n".join(f"  {name:12}{summary}" for name, (_, summary) in COMMANDS.items())))
    else:
        raise unknown("command", name, COMMANDS)
    return 0
