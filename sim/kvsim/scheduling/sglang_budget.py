"""How SGLang judges what a prefill may take on. Compiled."""

from typing import Final

from kvsim.cache.radix import ServingRadixCache
from kvsim.scheduling.job import Job

RETRACTION_STEPS: Final = 20
"""A retraction makes room for this many steps of decoding."""
_LONGEST_ANSWER_TOKENS: Final = 4096  # no more than this is set aside for one answer


class AnswerShare:
    """SGLang's `new_token_ratio`: the share of their remaining answers that is set aside for the running requests.

    It falls while decoding goes well, and a retraction sets it anew.
    """

    def __init__(self, conservativeness: float) -> None:
        self._first = min(0.7 * conservativeness, 1.0)
        self._least = self._first * 0.14
        self._decay = (self._first - self._least) / 600
        self.value = self._first

    def reset(self) -> None:
        self.value = self._first

    def decay(self, steps: int) -> None:
        """Subtracts once for each step, as one product would round differently."""
        while steps and self.value != self._least:
            self.value = max(self.value - self._decay, self._least)
            steps -= 1

    def set_after_retraction(self, decoding: list[Job]) -> None:
        expected_tokens = sum([int(job.tokens - job.prompt_tokens) + RETRACTION_STEPS for job in decoding])
        most_tokens = sum([int(job.final_tokens - job.prompt_tokens) for job in decoding])
        self.value = min(expected_tokens / (most_tokens + 1), 1.0)


class PrefillBudget:
    """The tokens that one prefill may still compute, and the memory that it may still promise."""

    def __init__(self, cache: ServingRadixCache, tokens: int, decoding: list[Job], answer_share: float) -> None:
        self.left_tokens = tokens
        self._cache = cache
        self._promised_tokens = 0.0
        for job in decoding:
            self._promised_tokens += _answer_tokens(job, job.tokens) * answer_share

    def room_tokens(self) -> float:
        return self._cache.free_blocks() * self._cache.block_size - self._promised_tokens

    def has_room_for(self, job: Job, tokens: int) -> bool:
        """Whether these tokens of a waiting request fit, with the rest of its answer and a block to spare."""
        return tokens + _answer_tokens(job, job.tokens) + self._cache.block_size < self.room_tokens()

    def spend(self, job: Job, tokens: int) -> None:
        """Call this once the job has been granted the tokens."""
        size = self._cache.block_size
        rounded_tokens = self._cache.blocks_for(tokens) * size
        answer_tokens = 0 if job.is_prefilling else _answer_tokens(job, job.prompt_tokens)
        self.left_tokens -= rounded_tokens
        self._promised_tokens += rounded_tokens + size + answer_tokens


def _answer_tokens(job: Job, from_token: int) -> int:
    return min(int(job.final_tokens) - from_token, _LONGEST_ANSWER_TOKENS)
