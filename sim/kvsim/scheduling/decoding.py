"""How many tokens a decoding request gets out of a step. Compiled."""

from typing import Final

from mypy_extensions import i64

_PRIME: Final = 2_147_483_629  # products of numbers below it fit 64 bits


class Decoding:
    """Plain decoding: one token a step. Speculation adds drafts, of which the first few are accepted."""

    def __init__(self, draft_tokens: i64 = 0, lookahead_tokens: i64 = 0) -> None:
        self.draft_tokens = draft_tokens
        self.lookahead_tokens = lookahead_tokens  # room that every grant takes beyond its end, for the drafter

    def accepted(self, request: i64, position: i64, drafts: i64) -> i64:
        """How many drafts are accepted, of those for a request's tokens from a position on."""
        return 0


class FixedAcceptance(Decoding):
    def __init__(self, draft_tokens: i64, lookahead_tokens: i64, accepted: i64) -> None:
        super().__init__(draft_tokens, lookahead_tokens)
        self._accepted = accepted

    def accepted(self, request: i64, position: i64, drafts: i64) -> i64:
        return min(self._accepted, drafts)


class RandomAcceptance(Decoding):
    """Each draft is right with one chance. A draw follows from the seed, the request and the position alone.

    So every policy meets the same draws, whatever it does to the order of the steps.
    """

    def __init__(self, draft_tokens: i64, lookahead_tokens: i64, chance: float, seed: int) -> None:
        super().__init__(draft_tokens, lookahead_tokens)
        self._threshold: i64 = round(chance * _PRIME)
        self._seed = _scrambled(seed % _PRIME)

    def accepted(self, request: i64, position: i64, drafts: i64) -> i64:
        of_request = _scrambled(self._seed + request)
        count: i64 = 0
        while count < drafts and _scrambled(of_request + position + count) < self._threshold:
            count += 1
        return count


def _scrambled(number: i64) -> i64:
    for _ in range(3):
        number %= _PRIME
        number = number * number % _PRIME * (number ^ 0x2545F491) + 0x3C6EF372
    return number % _PRIME
