from kvsim_policies.contract import Policy


class Ttl(Policy):
    """A block expires a fixed time after its last use, as in hosted prompt caches.

    Unlike a textbook TTL cache it has a capacity, and falls back on LRU when that is reached.

    Source: textbook.
    """

    def __init__(self, seconds: float = 300.0) -> None:
        if seconds < 0:
            raise ValueError("seconds must be 0 or more")
        self.seconds = self.lifetime_s = seconds
