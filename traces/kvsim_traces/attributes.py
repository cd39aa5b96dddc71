"""Attributes are what a trace says of a request besides its tokens and times, such as its priority."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

ABSENT: Final = -(2**63)
"""Stands in a column for a request that has no value."""
CONVERSATION_NAME: Final = "conversation_name"
_MILLION: Final = 10**6


class Declaration(NamedTuple):
    """Tells the readers how an attribute is written in a trace."""

    is_text: bool
    """Whether its values are text. Otherwise they are numbers."""
    other_keys: tuple[str, ...] = ()
    """Keys that mean the same as its name. Where a record has several, the name counts, and then the first here.

    A key with dots leads into nested objects, and is also the column that flattening them gives.
    """
    is_decimal: bool = False
    """Whether its numbers may have decimals. Otherwise they are whole."""
    is_duration: bool = False
    """Whether it is a span of the trace's time, which cannot be negative and which --speedup shortens."""
    is_flag: bool = False
    """Whether it is 0 or 1, which a file may also write as false and true."""
    is_hint: bool = False
    """Whether it is what a client announces of its conversation's future, for the cache's sake."""
    is_measured: bool = False
    """Whether it says how a real server served the request. That is the future, so no simulation is told of it."""
    is_known_at_end: bool = False
    """Whether a server learns it only when the request ends, so that nothing is told of it on arrival."""
    is_name: bool = False
    """Whether it only names the request or its conversation, and says nothing of the workload."""
    vocabulary: tuple[str, ...] = ()
    """Standard texts, which are no user's, and which Parquet keeps as fixed codes. Their order must never change."""


_STOP_REASONS = (
    *("stop", "length", "tool_calls", "function_call", "content_filter", "abort", "error"),
    *("end_turn", "max_tokens", "tool_use", "stop_sequence", "pause_turn", "refusal", "model_context_window_exceeded"),
    *("completed", "incomplete", "max_output_tokens", "tool_call"),
)


def _hint_keys(name: str, *others: str) -> tuple[str, ...]:
    """Adds the objects in which APIs let a client pass fields of its own."""
    return (*others, *(f"{holder}.{name}" for holder in ("hints", "metadata", "extra_body", "vllm_xargs")))


# A new attribute is one entry here. It is then read from every format, kept with its request, and saved.
ATTRIBUTES = {
    "request_id": Declaration(
        is_text=True, other_keys=("custom_id", "rid", "req_id", "x_request_id", "id"), is_name=True
    ),
    CONVERSATION_NAME: Declaration(is_text=True, is_name=True),
    "tenant": Declaration(
        is_text=True,
        other_keys=(
            *("tenant_id", "team", "team_id", "user", "user_id", "end_user"),
            *("metadata.tenant", "metadata.tenant_id", "metadata.user_id"),
        ),
    ),
    "priority": Declaration(is_text=False, other_keys=("request_priority",)),
    "kind": Declaration(is_text=True, other_keys=("request_kind", "request_type"), vocabulary=("main", "subagent")),
    "subagent": Declaration(is_text=True, other_keys=("subagent_id",), is_name=True),
    "stop_reason": Declaration(
        is_text=True, other_keys=("finish_reason",), is_known_at_end=True, vocabulary=_STOP_REASONS
    ),
    "resume_in_s": Declaration(
        is_text=False,
        other_keys=_hint_keys("resume_in_s", "resume_in", "resume_after_s", "expected_resume_s", "next_turn_in_s"),
        is_decimal=True,
        is_duration=True,
        is_hint=True,
    ),
    "is_last_turn": Declaration(
        is_text=False,
        other_keys=_hint_keys("is_last_turn", "last_turn", "is_final_turn", "is_last_step", "end_of_session"),
        is_flag=True,
        is_hint=True,
    ),
    "retention_priority": Declaration(
        is_text=False,
        other_keys=_hint_keys("retention_priority", "cache_priority", "retention.priority"),
        is_hint=True,
    ),
    "retention_s": Declaration(
        is_text=False,
        other_keys=_hint_keys("retention_s", "retention_duration_s", "cache_ttl_s", "retention.duration_s"),
        is_decimal=True,
        is_duration=True,
        is_hint=True,
    ),
    "ttft_ms": Declaration(is_text=False, other_keys=("time_to_first_token_ms",), is_decimal=True, is_measured=True),
    "e2e_ms": Declaration(is_text=False, other_keys=("e2e_latency_ms", "e2el_ms"), is_decimal=True, is_measured=True),
    "think_ms": Declaration(is_text=False, other_keys=("think_time_ms",), is_decimal=True, is_measured=True),
    "cached_tokens": Declaration(
        is_text=False,
        other_keys=(
            "num_cached_tokens",
            "cache_read_input_tokens",
            "cached_input_tokens",
            "prompt_tokens_details.cached_tokens",
            "input_tokens_details.cached_tokens",
            "usage.cache_read_input_tokens",
            "usage.prompt_tokens_details.cached_tokens",
            "usage.input_tokens_details.cached_tokens",
        ),
        is_measured=True,
    ),
}
MEASURED = [name for name, declared in ATTRIBUTES.items() if declared.is_measured]
HINTS = [name for name, declared in ATTRIBUTES.items() if declared.is_hint]
KNOWN_LATER = [name for name, declared in ATTRIBUTES.items() if declared.is_measured or declared.is_known_at_end]


def vocabulary_of(name: str) -> tuple[str, ...]:
    return ATTRIBUTES[name].vocabulary if name in ATTRIBUTES else ()


@dataclasses.dataclass(frozen=True, eq=False)
class Attribute:
    """The values of one attribute, with one entry for each request of a trace."""

    column: NDArray[np.int64]
    """Holds the number itself, or the index of the text in `labels`, or `ABSENT`."""
    labels: tuple[str, ...] | None = None
    """The distinct texts of a text attribute. It is None for a number."""
    is_decimal: bool = False
    """If so, the column counts millionths, which for a time in milliseconds are nanoseconds."""

    @classmethod
    def of(cls, values: Iterable[Any], is_text: bool, is_decimal: bool = False) -> Attribute:
        """Makes the column from plain values. Texts are numbered from 0 as they first appear."""
        if not is_text:
            scale = _MILLION if is_decimal else 1
            column = [ABSENT if value is None else round(value * scale) for value in values]
            return cls(np.array(column, np.int64), is_decimal=is_decimal)
        codes: dict[str, int] = {}
        column = [ABSENT if value is None else codes.setdefault(str(value), len(codes)) for value in values]
        return cls(np.array(column, np.int64), tuple(codes))

    @property
    def is_text(self) -> bool:
        return self.labels is not None

    def values(self) -> list[float | str | None]:
        """Returns each request's number or text, and None where a request has none."""
        absent = self.column == ABSENT
        if self.labels is not None:
            values = np.array([*self.labels, None], object)[np.where(absent, -1, self.column)]
        else:
            values = (self.column / _MILLION if self.is_decimal else self.column).astype(object)
            values[absent] = None
        return list(values)

    def take(self, requests: NDArray[np.int64] | slice) -> Attribute:
        """Returns the values of these requests, in this order."""
        return dataclasses.replace(self, column=self.column[requests])


def attributes_of(attributes: Mapping[str, Attribute], requests: NDArray[np.int64] | slice) -> dict[str, Attribute]:
    """Returns the attributes of these requests, leaving out any that none of them has."""
    taken = {name: attribute.take(requests) for name, attribute in attributes.items()}
    return {name: attribute for name, attribute in taken.items() if (attribute.column != ABSENT).any()}
