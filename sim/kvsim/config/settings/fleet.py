"""How many replicas there are, and who chooses among them."""

from dataclasses import dataclass

from kvsim.config import conditions as when
from kvsim.config.plugins import Plugin, load_plugin
from kvsim.fleet.routers import ROUTERS, Router
from kvsim_base.options import integer, option

_GROUP = "Fleet"


def _router(wanted: object) -> Plugin[Router]:
    return load_plugin(wanted, Router, ROUTERS)


@dataclass(frozen=True)
class FleetSettings:
    replicas: int = option(1, integer(1, 4096), "Copies of the server, each with its own cache.", _GROUP, basic=1)
    dp: int = option(
        1,
        integer(1, 1024),
        "Data-parallel ranks of a replica. Each has --tp GPUs and its own cache, and they share the routed experts.",
        _GROUP,
        basic=1,
        aliases=("data_parallel_size",),
    )
    router: Plugin[Router] = option(
        "round-robin", _router, f"{', '.join(ROUTERS)} or my.py:Mine.", _GROUP, needs=when.FLEET
    )

    @property
    def fleet_size(self) -> int:
        """How many schedulers there are, each with its own cache. The router takes every rank for a replica."""
        return self.replicas * self.dp
