"""What the model is told of a request and its conversation. Compiled."""

from __future__ import annotations

import math
from typing import Final

from kvsim_policies.run import Release, Run

LABEL_SLOTS: Final = (4, 4, 8)  # for stop reasons, kinds and tenants
NO_PAUSE: Final = -1.0


class Labels:
    """Numbers the first few values of each text attribute, from 1. Later values count as absent, which is 0."""

    def __init__(self) -> None:
        self._numbers: list[dict[str, int]] = [{} for _ in LABEL_SLOTS]

    def of(self, values: list[str | None]) -> list[float]:
        labels: list[float] = []
        for index, value in enumerate(values):
            numbers = self._numbers[index]
            if value is not None and len(numbers) < LABEL_SLOTS[index]:
                numbers.setdefault(value, len(numbers) + 1)
            labels.append(0.0 if value is None else float(numbers.get(value, 0)))
        return labels


class Opening:
    """The conversations that began with one shared prefix: their turns, and how many were followed by another."""

    def __init__(self) -> None:
        self.visits = 0
        self.followed = 0


class Visit:
    """What one request showed of its conversation."""

    def __init__(self, release: Release, start_s: float, block_size: int) -> None:
        self.request = release.request
        self.arrival_s = release.info.time_s
        self.prompt_tokens = release.prompt_tokens
        self.prompt_blocks = release.prompt_tokens // block_size
        self.output_tokens = release.output_tokens
        self.start_s = self.end_s = start_s
        self.new_tokens = release.prompt_tokens  # that no earlier request had
        self.added_tokens = 0  # beyond the earlier turn's prompt and answer
        self.turn = 0
        self.earlier_request = -1
        self.pause = 0.0  # before this turn. It is a logarithm, and the means are of logarithms
        self.mean_pause = 0.0
        self.mean_output = math.log(1 + release.output_tokens)
        self.mean_new = 0.0
        self.forked = False
        self.opening = Opening()
        self.expected_pause_s = NO_PAUSE  # after this turn
        self.features: list[float] = []
        # The windows and states that it left, and those of the turn before.
        self.states: list[Run] = []
        self.earlier_states: list[Run] = []

    def follow(self, earlier: Visit) -> None:
        self.turn = earlier.turn + 1
        self.opening = earlier.opening
        self.opening.followed += 1
        self.earlier_request = earlier.request
        self.earlier_states = earlier.states if earlier.turn else []
        self.added_tokens = self.prompt_tokens - earlier.prompt_tokens - earlier.output_tokens
        self.pause = log_seconds(self.start_s - earlier.end_s)
        weight = max(1 / self.turn, 0.25)
        self.mean_pause = earlier.mean_pause + (self.pause - earlier.mean_pause) * weight
        self.mean_new = earlier.mean_new + (math.log(1 + self.new_tokens) - earlier.mean_new) * weight
        self.mean_output = (earlier.mean_output + self.mean_output) / 2
        self.expected_pause_s = math.exp(self.mean_pause)

    def describe(self, release: Release, labels: Labels) -> None:
        """Sets the features, which are scaled to about 1. The labels come last."""
        info = release.info
        hints = info.attributes
        resume_in_s, retention_s = hints.get("resume_in_s"), hints.get("retention_s")
        priority = hints.get("retention_priority")
        if resume_in_s is not None:
            self.expected_pause_s = float(resume_in_s)
        self.opening.visits += 1
        later = self.turn > 0
        self.features = [
            float(not later),
            2 * log_count(self.turn, 0),
            float(self.forked),
            math.log((self.opening.followed + 1) / (self.opening.visits + 2)) + 0.7,
            float(self.output_tokens < 8),
            float(self.output_tokens >= 1000),
            min(self.output_tokens / 400, 3.0) - 1,
            abs(self.pause - self.mean_pause),
            2 * self.new_tokens / max(self.prompt_tokens, 1) - 1,
            (self.pause - 3) / 2 if later else 0.0,
            (self.mean_pause - 3) / 2 if later else 0.0,
            (self.mean_new - 7) / 2 if later else 0.0,
            (self.mean_output - 5) / 2,
            log_count(self.output_tokens, 5),
            log_count(self.prompt_tokens, 9),
            log_count(self.new_tokens, 8),
            log_count(max(self.added_tokens, 0), 4) if later else 0.0,
            float(self.added_tokens < 0),
            log_count(self.prompt_tokens - self.new_tokens, 7),
            float(resume_in_s is not None),
            0.0 if resume_in_s is None else (log_seconds(float(resume_in_s)) - 3) / 2,
            2.0 if hints.get("is_last_turn") else 0.0,
            0.0 if priority is None else min(max(float(priority) / 50, -2.0), 2.0),
            0.0 if retention_s is None else log_seconds(float(retention_s)) / 4,
            *labels.of([release.stop_reason, info.kind, info.tenant]),
        ]


def log_count(count: int, centre: int) -> float:
    return (math.log(1 + count) - centre) / 2


def log_seconds(seconds: float) -> float:
    return math.log(0.25 + min(max(seconds, 0.0), 1e6))
