"""A class that a setting names, such as a policy or a router, and how simulations get their instances of it."""

import contextlib
import copy
import os
import pickle
import sys
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from kvsim.users_code.failures import describe_failure
from kvsim.users_code.origins import is_library, users_classes
from kvsim.users_code.program import Program
from kvsim.users_code.review import review_names
from kvsim.users_code.state import Generators

T = TypeVar("T")


class PluginError(Exception):
    """A user's class could not be loaded or copied for a simulation."""

    def __init__(self, plugin: "Plugin[Any]", reason: str) -> None:
        super().__init__(reason)
        self.plugin = plugin


@dataclass(frozen=True)
class Recipe:
    """How to make an instance of a class from a user's file again."""

    program: Program
    class_name: str
    arguments: dict[str, object]


@dataclass(frozen=True, eq=False)
class Plugin(Generic[T]):
    """A policy, a router or the like, under the label that it was asked for by."""

    label: str
    prototype: T
    """The instance that `new` copies."""
    base: type[T]
    by_name: bool
    """Whether the label is enough to load it again."""
    is_users: bool = False
    """Whether any of its classes did not come with kvsim. The fields below are for those alone."""
    recipe: Recipe | None = None
    search_path: tuple[str, ...] = ()
    """The folders that it imports users' modules from."""
    generators: Generators | None = None
    warnings: tuple[str, ...] = ()
    instances: list[T] = field(default_factory=list)
    """What `new` has made for one simulation, by which a fault is traced to its plugin."""
    spare: bytes = b""
    """In a worker: the pickled prototype, in case the file needs data that only the sender can see."""

    def __str__(self) -> str:
        return self.label

    def new(self) -> T:
        """Returns an instance for one cache or one dispatcher."""
        if not self.is_users:
            return copy.deepcopy(self.prototype)
        try:
            instance = copy.deepcopy(self.prototype)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise PluginError(self, f"it cannot be copied: {describe_failure(error)}") from None
        if not isinstance(instance, self.base):
            raise PluginError(self, f"its __deepcopy__ returned {instance!r}; it must return the copy")
        self.instances.append(instance)
        return instance

    def own_files(self) -> set[str]:
        """Returns the files of a user's class, with those of its helper modules."""
        if self.recipe:
            return {str(source.file) for source in self.recipe.program.sources.values()}
        modules = [sys.modules.get(cls.__module__) for cls in users_classes(self.prototype)]
        return {file for module in modules if (file := getattr(module, "__file__", None))}

    def renewed(self) -> "Plugin[T]":
        """Returns the plugin for one simulation. A class from a file is made anew, by running the file again."""
        if self.recipe is None:
            return replace(self, instances=[])
        try:
            prototype = getattr(self.recipe.program.run(), self.recipe.class_name)(**self.recipe.arguments)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if isinstance(error, OSError) and self.spare:
                return replace(self, prototype=pickle.loads(self.spare), recipe=None, instances=[])
            raise PluginError(self, describe_failure(error)) from None
        return replace(self, prototype=prototype, instances=[])

    def for_worker(self) -> "Plugin[Any]":
        """Returns what to pickle for another process, which must call `renewed` on it."""
        import cloudpickle

        if self.recipe is None:
            return self
        for module in self.recipe.program.sources:  # or pickle would only name these modules, which workers lack
            sys.modules.pop(self.recipe.program.unique_name(module), None)
        spare = b""
        with contextlib.suppress(Exception):  # most files never need it
            spare = cloudpickle.dumps(self.prototype)
        absent: Any = None
        return replace(self, prototype=absent, spare=spare)


def plugin_of(label: str, prototype: T, base: type[T], by_name: bool, recipe: Recipe | None = None) -> Plugin[T]:
    """Makes the plugin of an instance that has just been loaded. A user's class is checked for misspelled names."""
    if not users_classes(prototype):
        return Plugin(label, prototype, base, by_name)
    return Plugin(
        label,
        prototype,
        base,
        by_name,
        is_users=True,
        recipe=recipe,
        search_path=tuple(folder for folder in map(os.path.abspath, sys.path) if not is_library(folder)),
        generators=Generators(),
        warnings=tuple(review_names(label, prototype, base)),
    )
