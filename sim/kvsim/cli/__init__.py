"""The command line: thin commands over the facade."""

import os
import sys

from kvsim.cli import break_even, calibrate, check, compare, listing, traces
from kvsim.cli.output import report_failure, show
from kvsim.config.version import VERSION, build_kind
from kvsim_base.errors import unknown

COMMANDS = {
    "compare": compare.compare,
    "curve": compare.curve,
    "check": check.check,
    "break-even": break_even.break_even,
    "inspect": traces.inspect,
    "convert": traces.convert,
    "generate": traces.generate,
    "fetch": traces.fetch,
    "calibrate": calibrate.calibrate,
    "list": listing.list_choices,
}
_HELP = """usage: kvsim COMMAND [flags]

Replay LLM request traces against a modelled KV cache, and compare eviction policies.

{commands}

`kvsim COMMAND --help` lists a command's flags. `kvsim --version` says which build runs."""


def main() -> None:
    sys.path.append(os.getcwd())  # so that `--policy module:Class` finds a module here, as `python -m` would
    try:
        sys.exit(_run(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(report_failure(error))


def _run(name: str = "--help", *words: str) -> int:
    if name in COMMANDS:
        return COMMANDS[name].run(name, list(words))
    if name == "--version":
        show(f"kvsim {VERSION} ({build_kind()})")
    elif name in ("--help", "-h", "help"):
        summaries = {name: str(command.function.__doc__).partition("\n")[0] for name, command in COMMANDS.items()}
        show(_HELP.format(commands="\n".join(f"  {name:12}{summary}" for name, summary in summaries.items())))
    else:
        raise unknown("command", name, COMMANDS)
    return 0
