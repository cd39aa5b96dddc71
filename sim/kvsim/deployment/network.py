"""The network that a fleet's settings describe."""

from kvsim.cache.clock import Clock
from kvsim.config.settings import Settings
from kvsim.config.settings.fleet import UNLIMITED
from kvsim.fleet.network import Network


def new_network(settings: Settings, clock: Clock) -> Network:
    gb_per_s = float("inf" if settings.network_gb_per_s == UNLIMITED else settings.network_gb_per_s)
    return Network(gb_per_s, settings.network_latency_ms, clock)


def describe_network(settings: Settings) -> str:
    speed = "unlimited speed" if settings.network_gb_per_s == UNLIMITED else f"{settings.network_gb_per_s:g} GB/s a GPU"
    return f"the network is modelled, at an assumed {speed} and {settings.network_latency_ms:g} ms"
