"""How the trace is replayed."""

from kvsim.config.conditions import SERVING, SESSIONS
from kvsim.config.settings.group import settings_group
from kvsim_base.options import choice, integer, number, option

_GROUP = "Replay"


@settings_group
class ReplaySettings:
    mode: str = option(
        "serving",
        choice("serving", "sequential"),
        "serving: arrivals, batching and time. sequential: one prompt at a time.",
        _GROUP,
        basic="sequential",
    )
    sessions: int | None = option(
        None, integer(1, 10**6), "Keep N conversations going: when one ends, the next starts.", _GROUP, basic=None
    )
    max_think_s: float | None = option(
        None, number(0, 1e8), "With --sessions: cut longer pauses to this many seconds.", _GROUP, needs=SESSIONS
    )
    limit: int | None = option(None, integer(1), "Replay only the first N requests.", _GROUP, harmless=True)
    warmup: float = option(
        0.0, number(0, 0.999), "The fraction of requests left out of the results.", _GROUP, harmless=True
    )
    speedup: float = option(1.0, number(1e-6, 1e12), "Arrivals come this many times faster.", _GROUP, harmless=True)
    load: float | None = option(
        None,
        number(0.001, 100),
        "Set the speedup to this share of the highest rate that the setup sustains under LRU.",
        _GROUP,
        needs=SERVING,
    )
    seed: int = option(0, integer(0), "Seeds all that is random, the built-in trace too.", _GROUP, harmless=True)
