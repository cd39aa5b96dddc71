"""The names that people give to the same field, and the units that those names state."""

import functools
import re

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
_TIME_UNITS = {
    f"{stem}{unix}{ending}": _UNIT_BY_WORD.get(ending[1:])
    for stem in _TIME_STEMS
    for unix in ("", "_unix")
    for ending in ("", *(f"_{word}" for word in _UNIT_BY_WORD))
}

OTHER_NAMES = {
    "timestamp": [*_TIME_UNITS],
    "adapter": ["lora_path", "lora_name", "lora_id", "lora_int_id", "lora", "adapter_name", "adapter_id"],
}
"""Any row with one of these fields also knows it by these names. Where a record has several, the first counts."""

SYNONYMS = [
    ["time", *_TIME_UNITS, "request_received_ms"],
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
    joined = (unit for key, unit in _TIME_UNITS.items() if [key.replace("_", "")] == words)  # as in `arrivalms`
    return _UNIT_BY_WORD.get(words[-1]) or next(joined, None) if words else None
