"""Makes vLLM's layer groups for one replica. A new kind of group is one class, and one entry here."""

from collections.abc import Callable

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.groups.hybrid import HybridGroup
from kvsim.cache.groups.sparse import KEEP_ALL
from kvsim.cache.groups.state import RecurrentState, StateRules
from kvsim.cache.groups.window import ChunkedAttention, SlidingWindow
from kvsim.cache.pool.pool import BlockPool
from kvsim.config.settings import Settings
from kvsim.deployment.assembly import Assembly
from kvsim.deployment.layout import GroupPlan


def hybrid_group(assembly: Assembly, pool: BlockPool) -> HybridGroup:
    settings, memory = assembly.settings, assembly.deployment.memory
    size, budget, wanted = memory.block_size, settings.max_num_batched_tokens, settings.prefix_cache_retention_interval
    interval = KEEP_ALL if wanted == "all" else int(wanted) // size
    in_flight_tokens = steps_in_flight(settings) * budget
    rules = _state_rules(settings, size)
    makers: dict[str, Callable[[GroupPlan], LayerGroup]] = {
        "full": lambda plan: LayerGroup(pool, size),
        "window": lambda plan: SlidingWindow(pool, size, interval, plan.span_tokens, in_flight_tokens),
        "chunked": lambda plan: ChunkedAttention(pool, size, plan.span_tokens, in_flight_tokens),
        "state": lambda plan: RecurrentState(pool, size, interval, rules),
    }
    return HybridGroup([makers[plan.kind](plan) for plan in memory.groups], assembly.group_lanes, budget)


def steps_in_flight(settings: Settings) -> int:
    return settings.async_scheduling_depth if settings.mode == "serving" and settings.async_scheduling else 1


def _state_rules(settings: Settings, block_size: int) -> StateRules:
    serving, drafts = settings.mode == "serving", settings.speculative
    threshold = settings.long_prefill_token_threshold if serving else 0
    splits_blocks = block_size > settings.max_num_batched_tokens or block_size > threshold > 0
    draft_tokens = drafts.tokens if serving and drafts else 0
    lookahead_tokens = draft_tokens if drafts and drafts.keeps_kv else 0
    return StateRules(settings.prefill_checkpoint, splits_blocks, draft_tokens, lookahead_tokens)
