"""Declares a group of settings."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def settings_group(cls: type[T]) -> type[T]:
    """Only `Settings` is ever made, so a group needs no methods, and generating them would slow every start."""
    return dataclass(frozen=True, init=False, repr=False, eq=False)(cls)
