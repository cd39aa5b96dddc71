"""Writes the reference of the flags and of the Python API from the code: `python docs/generate_reference.py`.

Signatures and docstrings are read from the source, since compiled modules keep neither.
"""

import ast
import importlib
import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import kvsim
from kvsim.cli import COMMANDS
from kvsim.cli.flags import Command
from kvsim.cli.guides import GUIDES
from kvsim.cli.help import _by_group, _meaning, _spelling
from kvsim_base.options import Option

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = "sim", "policies", "traces"
NOTICE = "<!-- Generated from the code by docs/generate_reference.py. Do not edit. -->"
FLAGS_OPENING = """# Commands and flags

`kvsim COMMAND --help` shows the common flags of a command, and `--help-all` shows every one. A flag that means
the same in several commands is described once, under [Shared flags](#shared-flags). In a TOML file a flag has
the same name, and in Python it has underscores in place of hyphens."""
API_OPENING = """# Python API

These are the names that `import kvsim` gives you. A function with `**` arguments takes the
[flags](flags.md) of its command as keywords, with underscores in place of hyphens. Where a flag takes several values,
pass a list. `help(kvsim.compare)` shows each keyword with its default."""
LINE_WIDTH = 100
INTERNAL = "Run.inherit", "Trace.blocks", "Trace.checksum", "Trace.attributes_fingerprint"
"""Members that only kvsim itself calls."""


def pages() -> dict[Path, str]:
    """Returns the text that each generated page should have."""
    parts = {"flags.md": flags_page(), "api.md": api_page()}
    return {ROOT / "docs/reference" / name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in parts.items()}


def flags_page() -> Iterator[str]:
    commands = {name: load_command(place) for name, (place, _) in COMMANDS.items()}
    shared = shared_options(commands.values())
    shared_rows = set(map(flag_row, shared))
    groups = _by_group(shared)

    yield FLAGS_OPENING
    yield table("Command", "What it does", (f"| {link(f'kvsim {name}')} | {COMMANDS[name][1]} |" for name in commands))
    for name, command in commands.items():
        yield f"## kvsim {name}"
        yield " ".join(escaped(inspect.getdoc(command.function) or "").split())
        usage = " ".join(["kvsim", name, *([command.argument.shown] if command.argument else []), "[flags]"])
        yield fenced("text", "\n".join([usage, *(f"kvsim {name} {words}" for words in GUIDES[name].examples)]))
        own = [row for row in map(flag_row, options_of(command)) if row not in shared_rows]
        if command.argument:
            own.insert(0, f"| `{command.argument.shown}` | {cell(command.argument.help)} |")
        if own:
            yield table("Argument or flag", "Meaning", own)
        if taken := [line for title, group in groups.items() if (line := taken_from(title, group, command))]:
            yield "It takes these shared flags: " + "; ".join(taken) + "."
    yield "## Shared flags"
    for title, group in groups.items():
        yield f"### {title}"
        yield table("Flag", "Meaning", map(flag_row, group))


def load_command(place: str) -> Command:
    module, name = place.split(":")
    command: Command = getattr(importlib.import_module(f"kvsim.cli.{module}"), name)
    return command


def options_of(command: Command) -> list[Option]:
    return list(({option.name: option for option in command.own} | dict(command.passed)).values())


def shared_options(commands: Iterable[Command]) -> list[Option]:
    """Lists the options of several commands. Where a flag has several meanings, the most common one is shared."""
    options = [option for command in commands for option in options_of(command)]
    uses = Counter(map(flag_row, options))
    commonest = {option.flag: option for option in sorted(options, key=lambda option: uses[flag_row(option)])}
    in_order = [commonest[flag] for flag in dict.fromkeys(option.flag for option in options)]
    return [option for option in in_order if uses[flag_row(option)] > 1]


def flag_row(option: Option) -> str:
    return f"| `{_spelling(option, option.flags + option.short_flags)}` | {cell(_meaning(option))} |"


def taken_from(title: str, group: list[Option], command: Command) -> str:
    """Says which flags of a shared group a command takes, in the shorter way. It is empty if there are none."""
    rows = set(map(flag_row, options_of(command)))
    taken = [f"`{option.flag}`" for option in group if flag_row(option) in rows]
    others = [f"`{option.flag}`" for option in group if flag_row(option) not in rows]
    if not taken:
        return ""
    if not others:
        return link(title)
    if len(others) < len(taken):
        return f"{link(title)} (except {', '.join(others)})"
    return f"{link(title)} (only {', '.join(taken)})"


def api_page() -> Iterator[str]:
    nodes = [definition(name) for name in kvsim.__all__ if name != "__version__"]
    nodes.sort(key=lambda node: isinstance(node, ast.ClassDef))
    yield API_OPENING
    yield table("Name", "What it is", (f"| {link(node.name)} | {cell(summary(node))} |" for node in nodes))
    yield "`kvsim.__version__` is the number of the release."
    for node in nodes:
        yield f"## {node.name}"
        if isinstance(node, ast.FunctionDef):
            yield fenced("py", long_signature(node))
        yield from paragraphs(ast.get_docstring(node) or "")
        if isinstance(node, ast.ClassDef) and (rows := list(member_rows(node))):
            yield table("Member", "Meaning", rows)


def definition(name: str) -> ast.FunctionDef | ast.ClassDef:
    module = getattr(kvsim, name).__module__.replace(".", "/")
    places = itertools.product(SOURCE_FOLDERS, (f"{module}.py", f"{module}/__init__.py"))
    source = next(path for folder, file in places if (path := ROOT / folder / file).exists())
    body = ast.parse(source.read_text(encoding="utf-8")).body
    return [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name][-1]


def summary(node: ast.FunctionDef | ast.ClassDef) -> str:
    return (ast.get_docstring(node) or "").partition("\n\n")[0]


def long_signature(function: ast.FunctionDef) -> str:
    """Gives each parameter a line of its own, unless all fit on one."""
    declared = inspect.signature(getattr(kvsim, function.name)).parameters
    parts = [one.partition(" = ") for one in parameters(function)]
    # The source may name a default by a constant that users cannot see, so its value is shown.
    shown = [f"{head} = {declared[head.split(':')[0]].default!r}" if equals else head for head, equals, _ in parts]
    if len(whole := f"kvsim.{function.name}({', '.join(shown)}) -> {returned(function)}") <= LINE_WIDTH:
        return whole
    return f"kvsim.{function.name}(\n" + "".join(f"    {one},\n" for one in shown) + f") -> {returned(function)}"


def signature(function: ast.FunctionDef) -> str:
    return f"{function.name}({', '.join(parameters(function))}) -> {returned(function)}"


def parameters(function: ast.FunctionDef) -> list[str]:
    written = re.split(r", (?=\*|\w+:)", ast.unparse(function.args))
    return [one.replace("=", " = ", 1) for one in written if one != "self"]


def returned(function: ast.FunctionDef) -> str:
    return ast.unparse(function.returns or ast.Constant(None))


def member_rows(cls: ast.ClassDef) -> Iterator[str]:
    """Lists the public methods, properties and fields that have a docstring."""
    for node, following in itertools.zip_longest(cls.body, cls.body[1:]):
        match node, following:
            case ast.FunctionDef() as method, _:
                is_property = any(ast.unparse(one).endswith("property") for one in method.decorator_list)
                shown = f"{method.name}: {returned(method)}" if is_property else signature(method)
                meaning = ast.get_docstring(method) or ""
            case ast.AnnAssign(), ast.Expr(value=ast.Constant(value=str(meaning))):
                shown = ast.unparse(node)
            case _:
                continue
        name = re.split("[(:]", shown)[0]
        if meaning and not name.startswith("_") and f"{cls.name}.{name}" not in INTERNAL:
            yield f"| {cell(f'`{shown}`')} | {cell(meaning)} |"


def paragraphs(docstring: str) -> Iterator[str]:
    """A paragraph that is laid out in columns stays as it is."""
    for paragraph in filter(None, docstring.split("\n\n")):
        yield fenced("text", inspect.cleandoc("\n" + paragraph)) if "  " in paragraph else escaped(paragraph)


def table(left: str, right: str, rows: Iterable[str]) -> str:
    return "\n".join([f"| {left} | {right} |", "|---|---|", *rows])


def cell(text: str) -> str:
    return " ".join(escaped(text).split()).replace("|", r"\|")


def escaped(text: str) -> str:
    """Escapes what Markdown would take for markup, outside backticks."""
    return re.sub(r"(`[^`]*`)|([<*~])", lambda found: found[1] or "\\" + found[2], text)


def link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def fenced(language: str, code: str) -> str:
    return f"```{language}\n{code}\n```"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
