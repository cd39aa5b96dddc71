"""How many replicas there are, who chooses among them, and what connects them."""

from kvsim.config import conditions as when
from kvsim.config.plugins import Plugin, load_plugin
from kvsim.config.settings.group import settings_group
from kvsim.fleet.routers import ROUTERS, Router
from kvsim_base.options import integer, number, option

UNLIMITED = "unlimited"
_GROUP = "Fleet"
_APART = "Prefill and decode apart, and the network"


def _router(wanted: object) -> Plugin[Router]:
    return load_plugin(wanted, Router, ROUTERS)


def _bandwidth(wanted: object) -> float | str:
    """JSON has no infinity, so that is kept as a word."""
    if str(wanted).strip().lower() in (UNLIMITED, "inf"):
        return UNLIMITED
    try:
        return float(number(1e-6, 1e6)(wanted))
    except ValueError as error:
        raise ValueError(f"{error}, or {UNLIMITED}") from None


@settings_group
class FleetSettings:
    replicas: int = option(
        1, integer(1, 4096), "Copies of the server, each with its own cache. 1..4 is a range.", _GROUP, basic=1
    )
    dp: int = option(
        1,
        integer(1, 1024),
        "Data-parallel ranks of a replica. Each has --tp GPUs and its own cache, and they share the routed experts.",
        _GROUP,
        basic=1,
        aliases=("data_parallel_size",),
    )
    router: Plugin[Router] = option(
        "round-robin", _router, f"{', '.join(ROUTERS)} or my.py:Mine.", _GROUP, needs=(when.FLEET, when.NO_LONE_PREFILL)
    )
    prefill_replicas: int = option(
        0,
        integer(0, 4096),
        "Replicas that only prefill; 0 is off. --router then chooses among these, and the --replicas decode.",
        _APART,
        basic=0,
    )
    prefill_tp: int | None = option(
        None, integer(1, 1024), "The --tp of a prefill replica. Default: --tp.", _APART, needs=when.DISAGGREGATION
    )
    prefill_dp: int | None = option(
        None, integer(1, 1024), "The --dp of a prefill replica. Default: --dp.", _APART, needs=when.DISAGGREGATION
    )
    decode_router: Plugin[Router] = option(
        "least-loaded",
        _router,
        "The router among the decode replicas.",
        _APART,
        needs=(when.DISAGGREGATION, when.DECODE_FLEET),
    )
    local_prefill_tokens: int = option(
        0,
        integer(0),
        "A decode replica prefills a prompt itself if it lacks fewer tokens than this.",
        _APART,
        needs=when.DISAGGREGATION,
    )
    network_gb_per_s: float | str = option(
        50.0,
        _bandwidth,
        "Each GPU's network bandwidth each way, in GB/s, or unlimited. The default is an estimate.",
        _APART,
        needs=when.NETWORK,
        before=UNLIMITED,
    )
    network_latency_ms: float = option(
        1.0,
        number(0, 1e6),
        "What the network adds to each copy. The default is an estimate.",
        _APART,
        needs=when.NETWORK,
        before=0.0,
    )

    @property
    def fleet_size(self) -> int:
        """How many schedulers there are, each with its own cache. The router takes every rank for a replica."""
        return self.replicas * self.dp

    @property
    def prefill_size(self) -> int:
        """The same for the prefill group, which `fleet_size` leaves out."""
        return self.prefill_replicas * (self.prefill_dp or self.dp)
