"""Decides whose fault an exception in a simulation is: one of the user's plugins, or kvsim's own."""

import types
from typing import Any

from kvsim.fleet.errors import RouterError
from kvsim.fleet.routers import Router
from kvsim.scheduling.errors import QueueOrderError
from kvsim.scheduling.orders import QueueOrder
from kvsim.users_code.failures import describe_failure, frames_of, in_kvsim, in_library
from kvsim.users_code.isolation import Plugins
from kvsim.users_code.origins import users_classes
from kvsim.users_code.plugin import Plugin, PluginError
from kvsim.users_code.review import unusable_members
from kvsim_base.errors import InputError
from kvsim_policies.contract import Policy, PolicyError

_BASE_BY_BREACH: dict[type[Exception], type] = {PolicyError: Policy, RouterError: Router, QueueOrderError: QueueOrder}
"""For each error that says a contract was broken, the base class whose contract it is."""
_MISUSE = TypeError, AttributeError, IndexError, ValueError, OverflowError
"""What kvsim raises when it is given a bad value."""


def users_fault(error: BaseException, plugins: Plugins) -> str | None:
    """Returns the error of a row, if one of these plugins caused the exception. None means that it is kvsim's."""
    if isinstance(error, PluginError):
        return failed({name: plugin for name, plugin in plugins.items() if plugin is error.plugin}, str(error))
    # SimPy raises a copy, and a generator turns StopIteration into RuntimeError. The original is then the cause.
    while error.__cause__ and not _running(error, plugins):
        error = error.__cause__
    running = _running(error, plugins)
    for breach, base in _BASE_BY_BREACH.items():
        if isinstance(error, breach):
            suspects = _breaking(error, base, running or plugins)
            return failed(suspects, f"it broke the contract: {error}") if suspects else None
    frames = [frame for frame, _ in frames_of(error) if not in_library(frame)]
    raised_by_kvsim = in_kvsim(frames[-1]) and not isinstance(error, SystemExit)  # see `guarded`
    if running and raised_by_kvsim and isinstance(error, NotImplementedError):
        return failed(running, f"it has no {frames[-1].f_code.co_name} method")
    if running and (not raised_by_kvsim or isinstance(error, _MISUSE)):
        return failed(running, describe_failure(error))
    if isinstance(error, _MISUSE) and not isinstance(error, InputError):
        for name, plugin in plugins.items():
            for instance in plugin.instances:
                for reason in unusable_members(instance, plugin.base):
                    return failed({name: plugin}, reason)
    return None


def failed(suspects: Plugins, reason: str) -> str:
    """Words a row's error. A row is named after its policy, so any other plugin comes with its flag."""
    names = [f"{one}" if name == "policy" else f"--{name.replace('_', '-')} {one}" for name, one in suspects.items()]
    return f"{' or '.join(names) or 'The simulation'} failed: {reason}"


def _breaking(error: BaseException, base: type, plugins: Plugins) -> Plugins:
    """Returns the plugin whose instance the error names, or else all that are under this contract and in use."""
    if (instance := getattr(error, "policy", None)) is not None:
        return {name: plugin for name, plugin in plugins.items() if _owns(plugin, instance)}
    return {name: plugin for name, plugin in plugins.items() if plugin.base is base and plugin.instances}


def _running(error: BaseException, plugins: Plugins) -> Plugins:
    """Returns the plugin that kvsim had called when the exception was raised, if there is one."""
    for frame, _ in frames_of(error):
        code = frame.f_code
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        by_instance = {name: plugin for name, plugin in plugins.items() if _owns(plugin, first)}
        by_code = {name: plugin for name, plugin in plugins.items() if plugin.instances and _defines(plugin, code)}
        if by_instance and code.co_varnames[0] == "self":
            return by_instance
        if by_code:
            return {name: by_code[name] for name in by_instance if name in by_code} or by_code
    return {}


def _owns(plugin: Plugin[Any], instance: object) -> bool:
    return any(instance is own for own in plugin.instances)


def _defines(plugin: Plugin[Any], code: types.CodeType) -> bool:
    owners = [*users_classes(plugin.prototype), *plugin.instances]
    members = [member for owner in owners for member in vars(owner).values()]
    functions = [getattr(member, "__func__", getattr(member, "fget", member)) for member in members]
    return any(isinstance(function, types.FunctionType) and function.__code__ is code for function in functions)
