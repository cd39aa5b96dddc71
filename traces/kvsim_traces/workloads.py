"""Seeded, made-up workloads."""

import dataclasses
import math
import random
from collections.abc import Callable, Iterator
from statistics import NormalDist

import numpy as np

from kvsim_base.options import build, choice, integer, number, option
from kvsim_traces.columns import NS_PER_S, Origin
from kvsim_traces.lanes import LaneBuilder
from kvsim_traces.trace import Trace

Segment = tuple[object, int]
"""A piece of content: its name and its tokens."""


@dataclasses.dataclass(frozen=True)
class Turn:
    pause_s: float  # since the conversation's previous arrival
    prompt: list[Segment]
    output_tokens: int


class Dice:
    """Draws built on `random()` alone, the one stream that Python keeps the same from release to release."""

    def __init__(self, seed: int) -> None:
        self.uniform = random.Random(seed).random
        self._fresh = 0

    def around(self, median: float, spread: float = 0.7) -> float:
        return median * math.exp(spread * NormalDist().inv_cdf(0.001 + 0.998 * self.uniform()))

    def tokens(self, median: int) -> int:
        return max(1, round(self.around(median)))

    def wait_s(self, mean_s: float) -> float:
        return -mean_s * math.log(1 - self.uniform())

    def popular(self, choices: int) -> int:
        """Draws an index from 0, where lower ones are likelier, much as in Zipf's law."""
        return int((choices + 1) ** self.uniform()) - 1

    def fresh(self, tokens: int) -> Segment:
        self._fresh += 1
        return self._fresh, tokens


def _shared(kind: str, index: int, least_tokens: int, most_tokens: int) -> Segment:
    return (kind, index), least_tokens + index * 7919 % (most_tokens - least_tokens)


def _chat(dice: Dice) -> Iterator[Turn]:
    """People who paste some context, think between turns, and are likelier to go on the longer they have talked."""
    history = [_shared("assistant", dice.popular(12), 400, 2500), dice.fresh(dice.tokens(1500))]
    for turn in range(40):
        answer = dice.tokens(220)
        yield Turn(10 + dice.around(35) if turn else 0, history, answer)
        if dice.uniform() > (0.8 if turn else 0.45):
            return
        history = [*history, dice.fresh(answer), dice.fresh(dice.tokens(150))]


def _agent(dice: Dice) -> Iterator[Turn]:
    """Programs with long tool lists that append a tool's result and call again, now and then after a slow tool."""
    history = [_shared("tools", dice.popular(4), 4000, 9000), dice.fresh(dice.tokens(1500))]
    for turn in range(60):
        answer = dice.tokens(110)
        yield Turn(5 + dice.around(12, 1.2) if turn else 0, history, answer)
        if dice.uniform() > 0.88:
            return
        history = [*history, dice.fresh(answer), dice.fresh(dice.tokens(600))]


def _rag(dice: Dice) -> Iterator[Turn]:
    """One question with retrieved passages. Questions on one topic tend to get the same passages in the same order."""
    topic = dice.popular(400)
    ranks = [rank if dice.uniform() < 0.75 else 5 + dice.popular(40) for rank in range(5)]
    passages = [_shared("passage", 45 * topic + rank, 200, 900) for rank in ranks]
    yield Turn(0, [_shared("instructions", 0, 600, 601), *passages, dice.fresh(dice.tokens(40))], dice.tokens(200))


def _shared_prefix(dice: Dice) -> Iterator[Turn]:
    """One question on one of some long documents."""
    yield Turn(0, [_shared("document", dice.popular(200), 2000, 12000), dice.fresh(dice.tokens(100))], dice.tokens(150))


def _mixed(dice: Dice) -> Iterator[Turn]:
    return _agent(dice) if dice.uniform() < 0.15 else _chat(dice)


# Each workload's conversations, and about how many turns one has.
_WORKLOADS: dict[str, tuple[Callable[[Dice], Iterator[Turn]], float]] = {
    "mixed": (_mixed, 4.0),
    "chat": (_chat, 3.25),
    "agent": (_agent, 8.3),
    "rag": (_rag, 1.0),
    "shared-prefix": (_shared_prefix, 1.0),
}
_GROUP = "Workload"


@dataclasses.dataclass(frozen=True)
class WorkloadOptions:
    """Chooses a workload, and the size and seed of the trace that it generates."""

    workload: str = option("mixed", choice(*_WORKLOADS), f"One of: {', '.join(_WORKLOADS)}.", _GROUP)
    requests: int = option(3000, integer(1, 10**7), "How many requests.", _GROUP)
    rate: float = option(3.0, number(1e-2, 1e9), "Requests a second, on average.", _GROUP)
    arrivals: str = option(
        "poisson", choice("poisson", "bursty"), "How conversations start: poisson or bursty.", _GROUP
    )
    seed: int = option(0, integer(0), "The same seed gives the same trace.", _GROUP)


def generate(workload: str = "mixed", **options: object) -> Trace:
    """Generates a seeded trace. The default workload is the built-in one: chats and agents over shared prompts."""
    settings = build(WorkloadOptions, {"workload": workload, **options})
    conversation_of, mean_turns = _WORKLOADS[settings.workload]
    dice = Dice(settings.seed)
    lanes = LaneBuilder()
    lane_start: list[int] = []
    rows: list[tuple[int, int, int, int, int]] = []
    start_s = 0.0
    conversation = 0
    # Start conversations until they make twice the requests, or the trace would thin out towards its end.
    while len(rows) < settings.requests or (len(rows) < 2 * settings.requests and len(rows) < settings.requests + 5000):
        time_s = start_s
        for turn in conversation_of(dice):
            time_s += turn.pause_s
            lengths = [tokens for _, tokens in turn.prompt]
            tip = lanes.add([name for name, _ in turn.prompt])
            if tip == len(lane_start):
                lane_start.append(sum(lengths[: lanes.start[tip]]))
            rows.append(
                (round(time_s * 1000) * (NS_PER_S // 1000), sum(lengths), turn.output_tokens, conversation, tip)
            )
        conversation += 1
        # In a burst, nine waits of ten are a tenth as long; the mean stays the same.
        stretch = 1 if settings.arrivals == "poisson" else 0.1 if dice.uniform() < 0.9 else 9.1
        start_s += dice.wait_s(stretch * mean_turns / settings.rate)
    arrival_ns, prompt_tokens, output_tokens, conversations, tips = np.array(rows, np.int64).T
    origin = Origin(f"built-in {settings.workload} workload", "generated", options=dataclasses.asdict(settings))
    no_delay = np.full(len(rows), -1)
    lane_columns = np.array(lanes.parent), np.array(lane_start)
    trace = Trace(origin, arrival_ns, prompt_tokens, output_tokens, conversations, no_delay, tips, *lane_columns)
    return trace.take(np.argsort(arrival_ns, kind="stable")[: settings.requests])
