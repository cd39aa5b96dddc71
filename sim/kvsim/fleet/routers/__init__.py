"""The contract of a router, and the built-in ones."""

from kvsim.fleet.routers.cache_aware import ApproximateCacheAware, CacheAware, LateCacheAware
from kvsim.fleet.routers.cache_blind import LeastLoaded, RoundRobin, Sticky
from kvsim.fleet.routers.contract import Router
from kvsim.fleet.routers.llm_d import LlmD

__all__ = [
    "ROUTERS",
    "ApproximateCacheAware",
    "CacheAware",
    "LateCacheAware",
    "LeastLoaded",
    "LlmD",
    "RoundRobin",
    "Router",
    "Sticky",
]

ROUTERS = {
    "round-robin": f"{__name__}:RoundRobin",
    "least-loaded": f"{__name__}:LeastLoaded",
    "sticky": f"{__name__}:Sticky",
    "cache-aware": f"{__name__}:CacheAware",
    "cache-aware-late": f"{__name__}:LateCacheAware",
    "cache-aware-approximate": f"{__name__}:ApproximateCacheAware",
    "llm-d": f"{__name__}:LlmD",
}
