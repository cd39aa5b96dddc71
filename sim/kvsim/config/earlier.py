"""What it takes to run the settings of an earlier kvsim as they ran then."""

import dataclasses
from typing import Any

from kvsim.config.settings import SETTINGS, Settings
from kvsim.config.settings.cache import load_policy
from kvsim_base.options import UNDECLARED
from kvsim_policies import POLICIES

LEARNED_VERSION = 2
_EARLIER_LEARNED = {1: "kvsim_policies.learned.first.policy:Learned"}


def earlier_values() -> dict[str, Any]:
    """Returns the values that reproduce kvsim as it was without each of the newer settings."""
    return {name: setting.before for name, setting in SETTINGS.items() if setting.before is not UNDECLARED}


def with_learned_version(settings: Settings, version: int) -> Settings:
    """Puts an earlier version of `learned` in the place of today's, under the same label."""
    earlier = {}
    for name in ("policy", "cpu_policy") if version in _EARLIER_LEARNED else ():
        plugin = getattr(settings, name)
        if type(plugin.prototype).__module__ == POLICIES["learned"].partition(":")[0]:
            label = f"{_EARLIER_LEARNED[version]}:history={plugin.prototype.history}"
            earlier[name] = dataclasses.replace(plugin, prototype=load_policy(label).prototype)
    return dataclasses.replace(settings, **earlier)
