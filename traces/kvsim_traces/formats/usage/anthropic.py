"""Anthropic's usage, whose `input_tokens` leave out what was read from the cache or written to it."""

from typing import ClassVar

from kvsim_base.keys import squash
from kvsim_traces.formats.usage.cache_counts import CACHE_WRITE_NAMES, SUMS_THREE_COUNTS
from kvsim_traces.formats.usage.format import UsageFormat
from kvsim_traces.formats.usage.history import Call
from kvsim_traces.reading.ledger import MISSING
from kvsim_traces.reading.rows import Adapter, BadRow, Name, Record, Time, Tokens, WholeRow, scope_of, to_row
from kvsim_traces.reading.times import delay_ns
from kvsim_traces.reading.user_columns import decoded, value_at

_NAMES = {
    "input_tokens": ["input_tokens"],
    "cache_creation_input_tokens": CACHE_WRITE_NAMES,
    "cache_read_input_tokens": ["cache_read_input_tokens", "cache_read_tokens"],
    "prompt_tokens": ["prompt_tokens"],
    "output_tokens": ["output_tokens", "completion_tokens", "output_length"],
}
_PLACES = "usage", "message.usage", "response.usage"


class Usage(WholeRow):
    """The counts of one call. A table that was flattened has them as `usage.input_tokens` and so on."""

    FALLBACKS: ClassVar = {
        field: [*names, *(f"{place}.{name}" for place in _PLACES for name in names)] for field, names in _NAMES.items()
    }
    input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    prompt_tokens: Tokens | None = None
    """OpenAI's count, which has the cached tokens in it. Gateways write it beside Anthropic's."""
    output_tokens: Tokens | None = None

    def whole_prompt(self) -> int:
        if self.prompt_tokens is not None:
            return self.prompt_tokens
        if self.input_tokens is None:
            raise BadRow("input_tokens is missing")
        return self.input_tokens + (self.cache_creation_input_tokens or 0) + (self.cache_read_input_tokens or 0)


class UsageRow(Usage):
    FALLBACKS: ClassVar = Usage.FALLBACKS | {
        "session_id": ["conversation", "conversation_id", "session"],
        "model": ["model_name"],
        "delay_ms": ["delay"],
    }
    timestamp: Time | None = None
    delay_ms: Time | None = None
    session_id: Name | None = None
    model: Name | None = None
    adapter: Adapter | None = None
    cache_salt: Name | None = None


class UsageTable(UsageFormat[UsageRow]):
    """Any table with Anthropic's three input counts, or with an API's `usage` object in each row."""

    row_type = UsageRow
    _has_cache_counts = False

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        keys = set(map(squash, sample))
        if keys & {"prompttokens", "inputlength", "ids", "hashids", "blockids", "blockhashes"}:
            return False
        if "inputtokens" in keys:
            return bool(keys & {"cachereadinputtokens", *map(squash, CACHE_WRITE_NAMES)})
        paths = (f"{place}.{name}" for place in _PLACES for name in ("input_tokens", "prompt_tokens"))
        return any(value_at(sample, path) is not None for path in paths)

    def add(self, row: UsageRow) -> None:
        usage, nested = _usage_of(row)
        read_tokens = usage.cache_read_input_tokens
        if usage.prompt_tokens is None:
            self._has_cache_counts |= (read_tokens, usage.cache_creation_input_tokens) != (None, None)
        details = (value_at(nested, f"{name}_tokens_details.cached_tokens") for name in ("prompt", "input"))
        model = row.model or value_at(row.record, "message.model") or value_at(row.record, "response.model")
        call = Call(
            time=row.timestamp,
            prompt_tokens=usage.whole_prompt(),
            output_tokens=usage.output_tokens if row.output_tokens is None else row.output_tokens,
            cached_tokens=next((n for n in (read_tokens, *details) if type(n) is int and n >= 0), None),
            conversation=row.session_id,
            scope=scope_of(str(model or ""), row.adapter, row.cache_salt),
            delay_ns=MISSING if row.delay_ms is None else delay_ns(row.delay_ms),
        )
        self.keep(call, row.record)

    def finish(self) -> None:
        if self._has_cache_counts:
            self.assumptions.append(SUMS_THREE_COUNTS)
        super().finish()


def _usage_of(row: UsageRow) -> tuple[Usage, object]:
    """Returns a row's counts, and the nested object that held them, if one did."""
    if row.input_tokens is None and row.prompt_tokens is None:
        for place in _PLACES:
            if (nested := decoded(value_at(row.record, place))) is not None:
                return to_row(nested, Usage), nested
    return row, None
