"""SimPy events at whole nanoseconds, with a fixed order for what happens in the same instant."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import simpy
from simpy.events import EventPriority


class Phase(IntEnum):
    """Steps end, then the world acts, then steps begin: a step sees every request that arrives as it starts."""

    STEP_END = 1 << 64
    LANDING = 2 << 64
    HANDOFF = 3 << 64
    ARRIVAL = 4 << 64
    NEXT_TURN = 5 << 64
    STEP_BEGIN = 6 << 64
    SAMPLE = 7 << 64


class Alarm(simpy.Event):
    """A timeout with a priority: a phase, plus a number that orders the alarms within it."""

    def __init__(
        self, env: simpy.Environment, at_ns: int, priority: int, callback: Callable[[Any], None] | None = None
    ) -> None:
        # As in simpy.Timeout, the fields are set here to spare a call for each event.
        self.env = env
        self.callbacks = [callback] if callback else []
        self._ok = True
        self._value = None
        env.schedule(self, EventPriority(priority), at_ns - env.now)
