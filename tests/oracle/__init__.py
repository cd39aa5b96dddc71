"""vLLM, one block and one step at a time. Slow, plain, and sharing no code with kvsim."""

from oracle.cpu_tier import EngineWithCpuTier
from oracle.engine import Engine
from oracle.groups import EngineWithGroups, Full, Mamba, Window
from oracle.pool import POOLS, sequential

__all__ = ["POOLS", "Engine", "EngineWithCpuTier", "EngineWithGroups", "Full", "Mamba", "Window", "sequential"]
