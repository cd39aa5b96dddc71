import functools
import math
from collections.abc import Sequence

from kvsim_policies.contract import Policy
from kvsim_policies.support.tree import Node

VARIANTS = ("repaired_linear_own", "repaired", "released")


class Marconi(Policy):
    """Marconi's utility for hybrid models: recency + alpha x FLOPs saved per byte. Needs --engine marconi.

    Without `alpha` it starts at 0 and is tuned once, when `bootstrap` times as many requests have come as it took to
    fill the cache. `released` is the authors' simulator, whose accounting lets the cache outgrow its capacity.
    `repaired` mends that and a FLOP term. `repaired_linear_own` also takes recency as linear, and divides a node's
    FLOPs by its own bytes, not its whole prefix's.

    Source: Pan et al., "Marconi: Prefix Caching for the Era of Hybrid LLMs", MLSys 2025, and the authors' simulator.
    """

    def __init__(self, alpha: float | None = None, variant: str = VARIANTS[0], bootstrap: int = 5) -> None:
        if variant not in VARIANTS:
            raise ValueError(f"variant must be one of: {', '.join(VARIANTS)}")
        if not (isinstance(alpha, int | float | None) and 0 <= (alpha or 0) < math.inf) or bootstrap < 2:
            raise ValueError("alpha must be 0 or more, and bootstrap 2 or more")
        self.alpha = alpha
        self.variant = variant
        self.bootstrap = bootstrap

    def start(self) -> None:
        self._saved = functools.lru_cache(1 << 16)(self._saved_flops)

    def flops(self, tokens: int) -> int:
        """By Marconi's own count, which the choices depend on. Results use the model's exact one."""
        model = self.context.model
        width = model.hidden_size
        return tokens * (
            model.attention_layers * (8 * width**2 + 4 * tokens * width)
            + model.mlp_layers * 16 * width**2
            + model.mamba_layers * (12 * width**2 + 16 * width * model.mamba_state_size + 10 * width)
        )

    def victim(self, nodes: Sequence[Node], clock: int, state_bytes: int, token_bytes: int) -> Node:
        """The first of the lowest utility."""
        linear_own = self.variant == "repaired_linear_own"
        recency = _scaled([node.tick if linear_own else 1 / (clock - node.tick) for node in nodes])
        sizes = [state_bytes + token_bytes * (node.blocks if linear_own else node.hi) for node in nodes]
        efficiency = _scaled([self._saved(node.lo, node.hi) / size for node, size in zip(nodes, sizes, strict=True)])
        utility = [(self.alpha or 0) * e + r for e, r in zip(efficiency, recency, strict=True)]
        return nodes[utility.index(min(utility))]

    def _saved_flops(self, lo: int, hi: int) -> int:
        saved = self.flops(hi) - self.flops(lo)
        if self.variant == "released":  # it takes the parent's attention FLOPs for its MLP's
            width = self.context.model.hidden_size
            saved += self.context.model.mlp_layers * lo * (8 * width**2 - 4 * lo * width)
        return saved


def _scaled(values: list[float]) -> list[float]:
    least, spread = min(values), max(values) - min(values)
    return [(value - least) / spread if spread else 1.0 for value in values]
