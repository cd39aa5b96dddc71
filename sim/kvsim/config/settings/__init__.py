"""Every setting of a simulation, declared once for its flag, its TOML key and its Python argument."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kvsim.config.plugins import Plugin
from kvsim.config.settings.cache import CacheSettings
from kvsim.config.settings.fleet import FleetSettings
from kvsim.config.settings.hardware import HardwareSettings
from kvsim.config.settings.hints import HintSettings
from kvsim.config.settings.replay import ReplaySettings
from kvsim.config.settings.scheduler import SchedulerSettings
from kvsim.config.settings.tiers import TierSettings
from kvsim_base.errors import InputError
from kvsim_base.options import UNDECLARED, Option, options_of


@dataclass(frozen=True)
class Settings(
    SchedulerSettings, HintSettings, ReplaySettings, HardwareSettings, FleetSettings, TierSettings, CacheSettings
):
    """One simulation. Get these from `expand`, which reads the values and the defaults alike.

    Each group is declared in a file of its own. A dataclass lists the fields of its last base first.
    """

    @property
    def expert_ranks(self) -> int:
        """How many ranks share a replica's routed experts. Those of a model without experts are independent."""
        return self.dp if self.model.expert_weights else 1

    @property
    def gpu_count(self) -> int:
        """How many GPUs the whole fleet has."""
        return self.fleet_size * self.tp + self.prefill_size * (self.prefill_tp or self.tp)

    @property
    def served_kv_dtype(self) -> str:
        """The KV type, with `auto` resolved for the model and the GPU."""
        return self.model.kv_dtype_served(self.kv_dtype, self.gpu.device)

    @property
    def prefetches(self) -> bool:
        return self.prefetch_s is not None and not SETTINGS["prefetch_s"].unmet(self)

    def changed(self, **values: object) -> "Settings":
        return replace(self, **{name: SETTINGS[name].read(value) for name, value in values.items()})

    def prefill_group(self) -> "Settings":
        """The prefill replicas as a fleet of their own. They are asked for one token, so they foresee each end."""
        sizes = {"replicas": self.prefill_replicas, "tp": self.prefill_tp or self.tp, "dp": self.prefill_dp or self.dp}
        return self.changed(**sizes, prefill_replicas=0, stop_tokens=False)

    def decode_group(self) -> "Settings":
        """The decode replicas as a fleet of their own. They have no lower tiers."""
        return replace(self, prefill_replicas=0, router=self.decode_router, cpu_capacity=None, disk_capacity=None)

    def plugins(self) -> list[Plugin[Any]]:
        """Lists the policies and the router, in the order of their declarations."""
        return [value for value in vars(self).values() if isinstance(value, Plugin)]

    def basic(self) -> "Settings":
        """Reduces the setup to one cache that takes one prompt at a time."""
        return self.changed(**{name: one.basic for name, one in SETTINGS.items() if one.basic is not UNDECLARED})

    def plain(self) -> dict[str, Any]:
        """Returns the settings as JSON values that `expand` reads back."""
        values = vars(self).items()
        return {name: value if isinstance(value, int | float | None) else str(value) for name, value in values}


SETTINGS = options_of(Settings)


_TAKE_RANGES = "replicas", "prefill_replicas"


def _counts(setting: Option, item: object) -> Iterable[object]:
    """Spells out a range such as 1..4 or 1-4, with both its ends."""
    if not (ends := re.fullmatch(r"\s*(\d+)(?:\.\.|-)(\d+)\s*", str(item))):
        return [item]
    first, last = map(setting.read, ends.groups())
    if first > last:
        raise InputError(f"{setting.flag} {item}: the range is empty; write {last}..{first}")
    return range(first, last + 1)


def values_of(setting: Option, value: object) -> list[Any]:
    value = setting.default if value is None else value
    if isinstance(value, Mapping):
        raise InputError(f"{setting.flag} is a table; give it a value or a list")
    if isinstance(value, str):
        items: list[object] = [value] if os.path.isfile(value) else [part for part in value.split(",") if part.strip()]
    else:
        items = list(value) if isinstance(value, Iterable) else [value]
    if not items:
        raise InputError(f"{setting.flag} is empty; give a value, or leave it out")
    if setting.name in _TAKE_RANGES:
        items = [count for item in items for count in _counts(setting, item)]
    return [setting.read(None if setting.default is None and item == "none" else item) for item in items]
