"""The simulated time. Compiled."""


class Clock:
    """All caches of a simulation read one clock. Whoever calls into a cache sets it first."""

    def __init__(self) -> None:
        self.now_ns = 0
