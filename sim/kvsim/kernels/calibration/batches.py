"""The batches that are timed: those to which the curves are fitted, and random ones on which the fit is tested."""

import math
import random
from typing import NamedTuple

from kvsim.costs.profile import Chunk, Decodes
from kvsim.kernels.layers.step import PAGE_SLOTS

_MOST_CHUNKS = 3
_MOST_DRAFTS = 3


class Limits(NamedTuple):
    """The most that a timed batch has: new tokens, sequences, and tokens in the cache."""

    tokens: int
    sequences: int
    slots: int

    @property
    def prefix_tokens(self) -> int:
        """The prefix at which prefills are fitted. Those that are held out have up to twice as much."""
        return min(self.slots // 16, 1 << 15)


class Case(NamedTuple):
    """Work to time: a batch's way through the layers, and then sampling. Either may be empty."""

    chunks: tuple[Chunk, ...] = ()
    decodes: tuple[Decodes, ...] = ()
    mixes: bool = True
    """If not, attention and recurrences are left out."""
    sampled_rows: int = 0

    @property
    def tokens(self) -> int:
        return sum(tokens for _, tokens in self.chunks) + sum(tokens * count for _, tokens, count in self.decodes)


class Design:
    """The cases for each curve, by size."""

    def __init__(self, limits: Limits, coarse: bool) -> None:
        counts = _powers(4 if coarse else 2, limits.sequences)
        chunks = {2, *_powers(4 if coarse else 2, limits.tokens)} - {1}
        sizes = {*counts, *chunks}
        if not coarse:
            chunks |= {65, 192, 384, 3072, 6144}
            sizes |= chunks | {size * 3 // 2 for size in counts[1:]} | {1280, 1792}
            # Matrix kernels work in tiles, so time climbs in stairs: measure both sides of each stair.
            sizes |= {size + past for size in range(128, 1025, 128) for past in (0, 1)}
        self.dense = {n: Case(((0, n),), mixes=False) for n in sorted(sizes)}
        self.sampling = {n: Case(sampled_rows=n) for n in counts}
        self.decode = {n: _decodes(min(limits.slots // (2 * n), 1000), n) for n in counts}
        self.fresh = {n: Case(((0, n),)) for n in sorted(chunks)}
        self.cached = {n: Case(((limits.prefix_tokens // (2 if n > 2048 else 1), n),)) for n in sorted(chunks)}
        # With many sequences nearly all experts are in use, so that a change of routing does not blur the slope.
        many = [max(limits.sequences // divisor, 1) for divisor in (4, 8, 16)]
        self.short_and_long = [(_decodes(7, n), _decodes(limits.slots // n - 1, n)) for n in many]

    def cases(self) -> list[Case]:
        curves = self.dense, self.fresh, self.cached, self.decode, self.sampling
        return [case for cases in (*(curve.values() for curve in curves), *self.short_and_long) for case in cases]


def _decodes(context: int, count: int) -> Case:
    return Case(decodes=((context, 1, count),))


def _powers(base: int, most: int) -> list[int]:
    return sorted({most, *(base**power for power in range(most.bit_length()) if base**power < most)})


def held_out_cases(limits: Limits, rounds: int) -> list[Case]:
    """In each round: prefills, decodes with uneven contexts, both mixed, and decodes that verify drafts."""
    rng = random.Random(0)

    def between(least: int, most: int) -> int:
        return round(math.exp(rng.uniform(math.log(min(least, most)), math.log(most))))

    def prefills() -> tuple[Chunk, ...]:
        count, longest = rng.choice([1, 1, 2, _MOST_CHUNKS]), 2 * limits.prefix_tokens
        most = (limits.tokens - limits.sequences) // count
        return tuple((rng.choice([0, 1, 1]) * between(64, longest), between(16, most)) for _ in range(count))

    def decodes(tokens: int = 1) -> tuple[Decodes, ...]:
        count = between(1, (limits.sequences - _MOST_CHUNKS) // tokens)
        longest = between(64, min(limits.slots // (2 * count) - PAGE_SLOTS, 1 << 17))
        shares = [share for share in ((count + group) // 4 for group in range(4)) if share]
        return tuple((rng.randint(longest // 8, longest), tokens, share) for share in shares)

    def whole_step(chunks: tuple[Chunk, ...] = (), decodes: tuple[Decodes, ...] = ()) -> Case:
        return Case(chunks, decodes, sampled_rows=len(chunks) + Case(decodes=decodes).tokens)

    cases = []
    for _ in range(rounds):
        cases += [whole_step(prefills()), whole_step(decodes=decodes()), whole_step(prefills(), decodes())]
        cases.append(whole_step(decodes=decodes(1 + rng.randint(1, _MOST_DRAFTS))))
    return cases
