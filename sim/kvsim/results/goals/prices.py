"""What a deployment costs an hour, at the user's prices."""

from collections.abc import Mapping

import msgspec

from kvsim.costs.gpu import GPUS, Gpu
from kvsim.deployment.tiers import TIERS
from kvsim.simulation.scenario import Scenario
from kvsim_base.errors import InputError, brief, unknown
from kvsim_base.options import number
from kvsim_base.units import GIB

_ANY_GPU = "gpu"
_ITEMS = [*GPUS, _ANY_GPU, *(f"{tier.name}_gib" for tier in TIERS)]


class Prices(msgspec.Struct, frozen=True):
    """The price of an hour of each GPU, and of a GiB in each tier. Its text reads back with `read_prices`."""

    per_hour: Mapping[str, float]

    def of_gpu(self, gpu: Gpu) -> float:
        for name in (gpu.kind, _ANY_GPU):
            if name in self.per_hour:
                return self.per_hour[name]
        raise InputError(f"--price has none for {gpu}; add {gpu.kind or _ANY_GPU}=PRICE, for one GPU and one hour")

    def cost_per_hour(self, scenario: Scenario) -> float:
        memory = sum(self.per_hour.get(item, 0) * gib for item, gib in tier_gib(scenario).items())
        # Rounded, so that equal costs tie whatever the order of the sum.
        return round(scenario.settings.gpu_count * self.of_gpu(scenario.settings.gpu) + memory, 9)

    def unpriced(self, scenario: Scenario) -> list[str]:
        return [item for item in tier_gib(scenario) if item not in self.per_hour]

    def __str__(self) -> str:
        return ",".join(f"{item}={price:.15g}" for item, price in self.per_hour.items())


def tier_gib(scenario: Scenario) -> dict[str, float]:
    """The memory that the whole fleet has in each lower tier, under the name of its price."""
    return {f"{tier}_gib": size_bytes / GIB for tier, size_bytes in scenario.tier_bytes().items()}


def read_prices(given: object) -> Prices:
    """Reads "h100=2.5,cpu_gib=0.005", or a mapping from items to prices."""
    if isinstance(given, Mapping):
        given = [f"{item}={price}" for item, price in given.items()]
    per_hour: dict[str, float] = {}
    for word in map(str, given) if isinstance(given, list | tuple) else str(given).split(","):
        item, equals, price = (part.strip().lower() for part in word.partition("="))
        if not equals:
            raise ValueError(f"{brief(word)} is no price; write an item and its price an hour, as in h100=2.5")
        if item not in _ITEMS:
            raise unknown("item of --price", item, _ITEMS)
        if item in per_hour:
            raise ValueError(f"{item} has two prices; keep one")
        per_hour[item] = number(0, 1e9)(price)
    return Prices(per_hour)
