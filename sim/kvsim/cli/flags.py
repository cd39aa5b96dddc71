"""Turns declared options into a command's flags."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import typer

from kvsim_traces.options import Option, switch

Command = TypeVar("Command", bound=Callable[..., None])


def with_flags(*tables: Mapping[str, Option]) -> Callable[[Command], Command]:
    """Gives a command that ends in `**flags` a flag for each option. One that was not typed arrives as None."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        options = {name: option for table in reversed(tables) for name, option in table.items()}
        parameters = [*own, *(_parameter(options[name]) for name in {n: None for table in tables for n in table})]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def typed(flags: Mapping[str, object], table: Mapping[str, Option]) -> dict[str, Any]:
    """The flags of one table that the user gave."""
    return {name: flags[name] for name in table if flags.get(name) is not None}


def _parameter(option: Option) -> inspect.Parameter:
    is_switch = option.parse is switch
    info = typer.Option(
        f"{option.flag}/--no-{option.flag[2:]}" if is_switch and option.default is not False else option.flag,
        help=option.help if option.default is None or is_switch else f"{option.help} Default: {option.default}.",
        rich_help_panel=option.group,
        show_default=False,
        metavar=None if is_switch else "VALUE",
    )
    annotation = Annotated[bool | None, info] if is_switch else Annotated[str | None, info]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
