"""llm-d's router: each scorer gives each replica 0 to 1, and the highest weighted sum wins."""

from collections.abc import Sequence

from kvsim.fleet.dispatch import Arrival, ReplicaView
from kvsim.fleet.routers.contract import Router, check_not_negative
from kvsim.fleet.routers.sent_prefixes import SentPrefixes


class LlmD(Router):
    """llm-d's weighted score of the cached prefix, the queue and KV use, as they were `delay_ms` ago.

    `prefix`, `queue`, `kv_use` and `no_hit_lru` are the scorers' weights. An approximate `index` only remembers what
    was sent where, up to `memory_tokens` a replica. `min_max` scales prefix matches as older precise scorers did.
    """

    def __init__(
        self,
        prefix: float = 2.0,
        queue: float = 1.0,
        kv_use: float = 1.0,
        no_hit_lru: float = 0.0,
        delay_ms: float = 50.0,
        index: str = "precise",
        memory_tokens: int = 0,
        min_max: bool = False,
    ) -> None:
        check_not_negative(prefix=prefix, queue=queue, kv_use=kv_use, no_hit_lru=no_hit_lru)
        check_not_negative(delay_ms=delay_ms, memory_tokens=memory_tokens)
        if index not in ("precise", "approximate"):
            raise ValueError("index must be precise or approximate")
        if memory_tokens and index == "precise":
            raise ValueError("memory_tokens bounds only the approximate index; add index=approximate")
        self.prefix, self.queue, self.kv_use, self.no_hit_lru = prefix, queue, kv_use, no_hit_lru
        self.delay_ms = delay_ms
        self.index = index
        self.memory_tokens = memory_tokens
        self.min_max = min_max
        self._sent = SentPrefixes(memory_tokens) if index == "approximate" else None
        self._miss_order: list[int] = []  # the replicas, by when each last got a request that matched nowhere

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        seen = [replica.ago(self.delay_ms) for replica in replicas]
        if self._sent:
            matches = self._sent.matched_tokens(request, replicas)
        else:
            matches = [replica.cached_tokens(request) for replica in seen]
        prefixes = min_max_scores(matches) if self.min_max else share_scores(matches, request.hittable_tokens)
        queues = queue_scores([replica.waiting for replica in seen])
        totals = [
            self.prefix * prefix + self.queue * queue + self.kv_use * (1 - replica.kv_use)
            for prefix, queue, replica in zip(prefixes, queues, seen, strict=True)
        ]
        chosen = _best(totals, replicas) if any(matches) else self._spread_miss(totals, replicas)
        if self._sent:
            self._sent.add(request, chosen)
        return chosen

    def _spread_miss(self, totals: list[float], replicas: Sequence[ReplicaView]) -> int:
        """Adds the no-hit-lru score, which falls evenly from the replica whose last miss is the longest ago."""
        order = self._miss_order = self._miss_order or list(range(len(replicas)))
        for rank, index in enumerate(order):
            totals[index] += self.no_hit_lru * (1 - rank / max(len(order) - 1, 1))
        chosen = _best(totals, replicas)
        order.remove(chosen)
        order.append(chosen)
        return chosen


def share_scores(matches: list[int], hittable_tokens: int) -> list[float]:
    """The share of the prompt that each replica has. A lower tier may even have its last token."""
    return [tokens / max(hittable_tokens, tokens, 1) for tokens in matches]


def min_max_scores(matches: list[int]) -> list[float]:
    """1 for the longest match, and 0 for none and for the shortest. Matches that are all equal get 1."""
    longest, shortest = max(matches), min(filter(None, matches), default=0)
    if longest == shortest:
        return [1.0 if tokens else 0.0 for tokens in matches]
    return [max(tokens - shortest, 0) / (longest - shortest) for tokens in matches]


def queue_scores(waiting: list[int]) -> list[float]:
    """1 for the shortest queue and 0 for the longest, however little they differ."""
    longest, shortest = max(waiting), min(waiting)
    return [(longest - count) / (longest - shortest) if longest > shortest else 1.0 for count in waiting]


def _best(totals: list[float], replicas: Sequence[ReplicaView]) -> int:
    """llm-d breaks a tie at random. Here it goes to the replica that has been sent the fewest."""
    return min([(-total, replicas[index].routed, index) for index, total in enumerate(totals)])[-1]
