"""The names that people give to the same field, and the units that those names state."""

import functools
import re

from kvsim_base.keys import squash

_UNIT_WORDS = {
    "s": ["s", "sec", "secs", "seconds"],
    "ms": ["ms", "msec", "millis", "milliseconds"],
    "us": ["us", "µs", "usec", "micros", "microseconds"],
    "ns": ["ns", "nsec", "nano", "nanos", "nanoseconds"],
}
_UNIT_BY_WORD = {word: unit for unit, words in _UNIT_WORDS.items() for word in words}
_TIME_STEMS = [
    *("timestamp", "arrival", "arrival_time", "arrival_timestamp", "arrival_ts", "arrived_at"),
    *("start_time", "start_timestamp", "start_ts", "started_at", "request_timestamp", "received_at", "sent_at"),
    *("time", "ts", "created_time", "created_at", "created", "datetime"),
]
_STEMS_THAT_NEED_A_UNIT = ["request_received", "received", "sent", "start", "t"]
_TIME_UNITS = {  # by squashed name, as squashing so many would delay every start
    stem + unix + word: _UNIT_BY_WORD.get(word)
    for stems, words in [(_TIME_STEMS, ["", *_UNIT_BY_WORD]), (_STEMS_THAT_NEED_A_UNIT, ["ms", "us", "ns"])]
    for stem in map(squash, stems)
    for unix in ("", "unix")
    for word in words
}
_ADAPTER_NAMES = [
    *("lora_path", "lora_name", "lora_id", "lora_int_id", "lora", "lora_request", "lora_adapter"),
    *("adapter_path", "adapter_name", "adapter_id"),
]

OTHER_NAMES = {
    "timestamp": [*_TIME_UNITS],
    "adapter": [*map(squash, _ADAPTER_NAMES)],
    "cache_salt": [squash("extra_key")],  # SGLang's word
}
"""Any row with one of these fields also knows it by these squashed names. Of several in a record, the first counts."""

SYNONYMS = [
    ["time", *_TIME_UNITS],
    ["conversation", "session_id", "conversation_id", "session"],
    ["prompt_tokens", "input_length", "seq_len", "input_tokens"],
    ["output_tokens", "output_length", "completion_tokens"],
    ["ids", "hash_ids", "chunk_hashes"],
    ["block_size", "chunk_size"],
    ["delay_ms", "delay"],
    ["model", "model_name"],
    ["cache_salt"],
    ["adapter"],
]
"""The fields that --columns takes in every format. Each list has the documented name, and then the formats' own."""


@functools.lru_cache(maxsize=4096)
def unit_in(name: str) -> str | None:
    """Returns the unit of time that a name ends in, as `arrival_ms`, `startTimeUnixNano` and `Time (s)` do."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return (_UNIT_BY_WORD.get(words[-1]) if words else None) or _TIME_UNITS.get(squash(name))
