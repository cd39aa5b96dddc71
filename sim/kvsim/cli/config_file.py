"""An experiment as a TOML file, whose keys are the flags' names."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from kvsim.config.paths import folder_of, found_from
from kvsim.config.settings import SETTINGS, values_of
from kvsim_base.errors import InputError, unknown
from kvsim_base.options import Option, own_name, switch
from kvsim_base.sources import open_source


def read_experiment(path: str, options: Mapping[str, Option]) -> dict[str, Any]:
    source = open_source(path)
    text = source.text()
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise source.error(f"is not valid TOML ({error}); put text in quotes, and lists in brackets") from None
    experiment: dict[str, Any] = {}
    for key, value in table.items():
        name = own_name(key.lower().replace("-", "_"), options)
        if name.startswith("no_") and isinstance(value, bool) and getattr(options.get(name[3:]), "parse", 0) is switch:
            name, value = name[3:], not value
        try:
            if name in experiment:
                raise InputError(f"{key} is given twice; keep one")
            experiment |= found_from(folder_of(path), {name: value})
            if name in SETTINGS:
                values_of(SETTINGS[name], experiment[name])
            elif name == "server" and not isinstance(value, str):  # its value may hold secrets, so it is not quoted
                raise InputError("server takes one launch line or the path of a script, in quotes")
            elif name in options:
                options[name].read(experiment[name])
            elif name != "trace":
                raise unknown("key", key, ["trace", *(known.replace("_", "-") for known in options)])
        except InputError as error:
            place = re.search(rf"^[ \t\[\"']*{re.escape(key)}\b", text, re.MULTILINE)
            raise source.error(str(error), text.count("\n", 0, place.start()) + 1 if place else None) from None
    return experiment
