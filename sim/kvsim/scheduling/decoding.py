"""How many tokens a decoding request gets out of a step. Compiled."""

from typing import Final

from mypy_extensions import i64

from kvsim.cache.sequence import ENDLESS_TOKENS
from kvsim.scheduling.job import Job
from kvsim.scheduling.step import Step

_PRIME: Final = 2_147_483_629  # products of numbers below it fit 64 bits


class Decoding:
    """Plain decoding: one token a step."""

    def __init__(self, draft_tokens: i64 = 0, lookahead_tokens: i64 = 0) -> None:
        self.draft_tokens = draft_tokens
        self.lookahead_tokens = lookahead_tokens  # room that every grant takes beyond its end, for the drafter

    def begin_admissions(self, step: Step) -> None:
        """The running requests have their grants."""

    def padded_tokens(self, job: Job, hit_tokens: i64) -> i64:
        """The first grant that a request must have to match the shape of the step's others. 0 if any will do."""
        return 0

    def emitted_tokens(self, job: Job, step: Step) -> i64:
        """How many tokens a step that has ended brings a job."""
        return 1


class Drafting(Decoding):
    """Speculation: each step also verifies drafts, of which the first few are accepted."""

    def __init__(self, draft_tokens: i64, lookahead_tokens: i64) -> None:
        super().__init__(draft_tokens, lookahead_tokens)
        self._padding_from_tokens: i64 = 0  # the hit from which a single token is padded with drafts

    def accepted(self, request: i64, position: i64, drafts: i64) -> i64:
        """How many drafts are accepted, of those for a request's tokens from a position on."""
        raise NotImplementedError

    def begin_admissions(self, step: Step) -> None:
        self._padding_from_tokens = ENDLESS_TOKENS if step.chunks else 0 if step.batch.tokens else 1

    def padded_tokens(self, job: Job, hit_tokens: i64) -> i64:
        """Beside requests that verify drafts, a single token is padded to their shape."""
        is_padded = job.tokens - hit_tokens == 1 and hit_tokens >= self._padding_from_tokens
        return 1 + self.draft_tokens if is_padded else 0

    def emitted_tokens(self, job: Job, step: Step) -> i64:
        """It takes back the drafts that are not accepted. Padding never is."""
        drafts = step.drafts_of(job)
        accepted = self.accepted(job.request.index, job.tokens, drafts) if step.chunk_of(job) is None else 0
        accepted = min(accepted, job.final_tokens - job.tokens - 1)
        job.awaited_drafts -= drafts
        job.computed_tokens -= drafts - accepted
        return 1 + accepted


class FixedAcceptance(Drafting):
    """The same number of drafts is right in every step."""

    def __init__(self, draft_tokens: i64, lookahead_tokens: i64, accepted: i64) -> None:
        super().__init__(draft_tokens, lookahead_tokens)
        self._accepted = accepted

    def accepted(self, request: i64, position: i64, drafts: i64) -> i64:
        return min(self._accepted, drafts)


class RandomAcceptance(Drafting):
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
