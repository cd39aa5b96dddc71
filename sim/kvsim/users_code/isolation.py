"""Surrounds one simulation with all that keeps users' code apart from the others."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from kvsim.users_code.guard import guarded
from kvsim.users_code.plugin import Plugin
from kvsim.users_code.reach import Reach
from kvsim.users_code.state import Generators, fresh_state

Plugins: TypeAlias = Mapping[str, Plugin[Any]]
"""Users' plugins, by the name of their setting."""


def users_plugins(settings: object) -> Plugins:
    """Returns those of the settings' plugins that are not built in."""
    return {name: value for name, value in vars(settings).items() if isinstance(value, Plugin) and value.is_users}


def search_path(plugins: Plugins) -> list[str]:
    """Returns the folders that the plugins import from."""
    return list(dict.fromkeys(folder for plugin in plugins.values() for folder in plugin.search_path))


@contextlib.contextmanager
def isolated(plugins: Plugins, hands_back: bool) -> Iterator[Plugins]:
    """Yields the plugins for one simulation, in the state in which they were loaded. See `fresh_state`."""
    with guarded(search_path(plugins)), contextlib.ExitStack() as undo:
        undo.callback(Generators().restore)
        _restore_generators(plugins)  # a file may draw from them as it runs
        renewed = {name: plugin.renewed() for name, plugin in plugins.items()}
        _restore_generators(plugins)
        for plugin in renewed.values():
            if plugin.recipe:
                undo.enter_context(plugin.recipe.program.forgetting_neighbours())
        lasting = [plugin for plugin in renewed.values() if not plugin.recipe or plugin.recipe.program.shares_modules]
        with fresh_state([Reach(plugin.prototype) for plugin in lasting], hands_back):
            yield renewed


@contextlib.contextmanager
def as_loaded(plugins: Plugins) -> Iterator[Plugins]:
    """Yields the plugins to pickle for a worker, without what earlier simulations have left in their variables."""
    with guarded(search_path(plugins)):
        reaches = [Reach(plugin.prototype) for plugin in plugins.values() if not plugin.recipe]
        with fresh_state(reaches, hands_back=False):
            yield {name: plugin.for_worker() for name, plugin in plugins.items()}


def _restore_generators(plugins: Plugins) -> None:
    for plugin in reversed(list(plugins.values())):
        if plugin.generators:
            plugin.generators.restore()
