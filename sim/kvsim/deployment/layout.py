"""How vLLM lays a model's layers out in one pool: the size of a block, and the groups that draw on it."""

import math
from collections import Counter

import msgspec

from kvsim.config.conditions import HYBRID_MANAGER
from kvsim.config.settings import Settings
from kvsim.costs.cached_layers import CachedLayers, CacheKind
from kvsim_base.notes import Note
from kvsim_base.units import format_bytes

_NAMES = {"full": "full attention", "window": "sliding window", "chunked": "chunked attention", "state": "recurrent"}
_PADDING_LIMIT = 1.5  # kinds closer in size than this make one group each


class GroupPlan(msgspec.Struct, frozen=True):
    """Layers of one kind that share a block table."""

    kind: CacheKind
    layers: int
    span_tokens: int = 0

    def resume_blocks(self, block_size: int) -> int:
        """The most blocks that it needs at the end of a prefix. Full attention, which needs them all, counts none."""
        return 1 if self.kind == "state" else math.ceil(max(self.span_tokens - 1, 0) / block_size)

    def __str__(self) -> str:
        span = f" of {self.span_tokens:,} tokens" if self.span_tokens else ""
        return f"{_NAMES[self.kind]}{span} ({self.layers} layers)"


class Layout(msgspec.Struct, frozen=True):
    """A block serves one group at a time, so it has room for the largest."""

    block_size: int
    block_bytes: int
    groups: list[GroupPlan]

    @property
    def is_uniform(self) -> bool:
        """Whether every layer keeps every token."""
        return all(group.kind == "full" for group in self.groups)


def plan_layout(settings: Settings) -> Layout:
    model, size = settings.model, settings.block_size
    kinds = model.cached_layers(settings.tp, settings.served_kv_dtype)
    if HYBRID_MANAGER.holds(settings):
        size = _widened(size, kinds)
        if any(layers.kind != "full" for layers in kinds):
            return _grouped(size, kinds)
    block_bytes = size * model.kv_bytes_per_token(settings.tp, settings.served_kv_dtype)
    return Layout(size, math.ceil(block_bytes), [GroupPlan("full", model.attention_layers)])


def layout_notes(settings: Settings, layout: Layout) -> list[Note]:
    model, said = settings.model, []
    if layout.block_size != settings.block_size:
        said.append(
            f"For {model}, vLLM widens the block to {layout.block_size:,} tokens, so a shorter prefix can never hit."
        )
    if layout.is_uniform and model.sliding_layers:
        said.append(f"The sliding-window layers of {model} keep KV for every token, as in a uniform pool.")
    if not layout.is_uniform:
        groups = ", ".join(f"{count} x {group}" for group, count in Counter(layout.groups).items())
        said.append(f"In {model}, these groups share the blocks of {format_bytes(layout.block_bytes)}: {groups}.")
    return [Note(text) for text in said]


def _widened(block_size: int, kinds: list[CachedLayers]) -> int:
    """The least multiple of a block size that the kernels take, and at which an attention page holds a state."""
    unit = math.lcm(block_size, *(layers.block_multiple for layers in kinds))
    page_bytes = unit * max(layers.bytes_per_token for layers in kinds)
    state_bytes = max(layers.state_bytes for layers in kinds)
    return unit * max(math.ceil(state_bytes / page_bytes), 1) if page_bytes else unit


def _grouped(block_size: int, kinds: list[CachedLayers]) -> Layout:
    """Cuts each kind into groups about as large as the smallest kind. A state is padded to the largest page."""
    largest_page = max(max(block_size * layers.bytes_per_token, layers.state_bytes) for layers in kinds)
    pages = [block_size * layers.bytes_per_token or largest_page for layers in kinds]
    sizes = [layers.count * page for layers, page in zip(kinds, pages, strict=True)]
    group_bytes = max(sizes) if max(sizes) < _PADDING_LIMIT * min(sizes) else min(sizes)
    groups, block_bytes = [], 0
    for layers, page, size in zip(kinds, pages, sizes, strict=True):
        count = min(math.ceil(size / group_bytes), layers.count)
        shares = [len(range(index, layers.count, count)) for index in range(count)]
        groups += [GroupPlan(layers.kind, share, layers.span_tokens) for share in shares]
        block_bytes = max(block_bytes, math.ceil(shares[0] * page))
    return Layout(block_size, block_bytes, groups)
