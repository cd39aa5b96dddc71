"""What clients announce of their next turns, and what the server does about it."""

from typing import Any

from kvsim.config import conditions as when
from kvsim.config.derived_hints import DerivedHints, parse_hints
from kvsim.config.settings.group import settings_group
from kvsim_base.options import Condition, number, option

_GROUP = "Hints"
_ONE_GROUP = Condition[Any](
    "a model without layer groups, or --no-hybrid-kv-cache-manager",
    lambda settings: not (when.HYBRID_MANAGER.holds(settings) and when.SPARSE_LAYERS.holds(settings)),
)


@settings_group
class HintSettings:
    hints: DerivedHints | None = option(
        None,
        parse_hints,
        "Derive hints from the trace's future, to see what sending them would be worth: resume, last-turn or "
        "retention. With resume:error=2 the times are off by a factor of about 2.",
        _GROUP,
        harmless=True,
    )
    prefetch_s: float | None = option(
        None,
        number(0, 1e6),
        "Load a conversation's blocks from a lower tier this long before its announced return.",
        _GROUP,
        needs=(when.LOWER_TIER, when.SERVING, _ONE_GROUP),
    )
