"""The end of a step: the output head, and the draw of a token for each row."""

import torch
from torch import Tensor

from kvsim.kernels.layers.mixer import Share, norm
from kvsim.kernels.layers.step import padded

_TEMPERATURE = 0.8
_CHECKED_DRAWS = 256


class Sampler:
    """Each GPU has a share of the head, and then samples from the whole vocabulary, as in vLLM."""

    def __init__(self, vocabulary: int, share: Share) -> None:
        self._share = share
        self._head = share.linear(padded(vocabulary, 64 * share.tp) // share.tp, share.width)

    def __call__(self, hidden: Tensor, generator: torch.Generator | None = None) -> Tensor:
        logits = self._head(norm(hidden))
        if self._share.tp > 1:
            logits = logits.repeat(1, self._share.tp)  # in place of the other GPUs' shares
        chances = logits.float().div_(_TEMPERATURE).softmax(1)
        # The token whose exponential clock rings first is a fair draw, and unlike `multinomial` needs no host.
        return chances.div_(torch.empty_like(chances).exponential_(generator=generator)).argmax(1)

    def verify(self) -> bool:
        """Whether the mean logit of many draws is within five standard errors of what a plain softmax expects."""
        hidden = self._share.random(1, self._share.width)
        logits = self._head(norm(hidden), plain=True)[0].double()
        chances = (logits / _TEMPERATURE).softmax(0)
        mean = chances @ logits
        variance = chances @ (logits - mean) ** 2
        drawn = self(hidden.repeat(_CHECKED_DRAWS, 1), self._share.generator) % len(logits)
        return bool((logits[drawn].mean() - mean) ** 2 <= 25 * variance / _CHECKED_DRAWS)
