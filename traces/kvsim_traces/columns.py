"""The columns of a trace, and the ways to select and renumber its requests."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsim_traces.attributes import KNOWN_LATER, Attribute, attributes_of
from kvsim_traces.lanes import renumber
from kvsim_traces.prompts import Prompts

Column: TypeAlias = NDArray[np.int64]
NS_PER_S = 10**9
REQUEST_COLUMNS = ("arrival_ns", "prompt_tokens", "output_tokens", "conversation", "delay_ns", "tip")
LANE_COLUMNS = ("lane_parent", "lane_start")
# Assumptions that other code looks for, by their first words.
SHOWS_NO_SHARING = "Warning: the trace has lengths and no ids, so it shows no sharing"
STARTS_ARE_DRAWN = "The trace has no start times, so they are drawn"


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a trace came from and how it was understood."""

    name: str
    format: str
    block_size: int | None = None
    """Tokens that an id stood for; None where they vary or there were no ids."""
    time_unit: str | None = None
    assumptions: tuple[str, ...] = ()
    """What was taken to be so where the trace does not say. They hold no user's text, so Parquet keeps them."""
    notes: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The reading options that were given: with `paths`, all it takes to read the trace again."""
    turns: str = "whole"
    hints: dict[str, str] = dataclasses.field(default_factory=dict)
    """The `model` and the `engine` that served it, where the file names them. They set nothing."""

    @property
    def starts_are_drawn(self) -> bool:
        """Whether its arrivals are like the real ones only on average."""
        return any(assumption.startswith(STARTS_ARE_DRAWN) for assumption in self.assumptions)

    @property
    def is_generated(self) -> bool:
        """Whether `generate(**options)` makes the trace again."""
        return self.format == "generated" and bool(self.options)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TraceColumns:
    """Requests in arrival order, and the prefixes that they share. It is all that a writer needs of a `Trace`."""

    origin: Origin
    arrival_ns: Column
    prompt_tokens: Column
    output_tokens: Column
    conversation: Column
    """A number shared by the turns of a conversation, or -1."""
    delay_ns: Column
    """The time from the previous turn's finish to this turn's arrival, or -1 where `arrival_ns` is fixed."""
    tip: Column
    """The lane of the prompt's last token, or of the answer's last token where answers recur."""
    lane_parent: Column
    lane_start: Column
    answers_recur: bool = False
    """Whether a later prompt can reuse the KV of an answer."""
    attributes: Mapping[str, Attribute] = dataclasses.field(default_factory=dict)
    """What else the trace says of its requests, such as their `priority`, by name."""
    prompts: Prompts | None = None
    """The requests' tokens, if they were read from token ids or text. They are never saved, hashed or pickled."""

    def __len__(self) -> int:
        return len(self.tip)

    @property
    def attributes_on_arrival(self) -> dict[str, Attribute]:
        """The attributes that a server knows when a request arrives."""
        return {name: attribute for name, attribute in self.attributes.items() if name not in KNOWN_LATER}

    @property
    def duration_s(self) -> float:
        return int(self.arrival_ns[-1] - self.arrival_ns[0]) / NS_PER_S

    @property
    def known_tokens(self) -> Column:
        """The tokens of each request that lie on its lanes: the prompt, and the answer too where answers recur."""
        return np.maximum(self.prompt_tokens, 1) + self.output_tokens * self.answers_recur

    def head(self, requests: int | None) -> Self:
        """Returns the first requests, or all of them for None."""
        if requests is None or requests >= len(self):
            return self
        columns = {name: getattr(self, name)[:requests] for name in REQUEST_COLUMNS}
        columns["attributes"] = attributes_of(self.attributes, slice(requests))
        columns["prompts"] = self.prompts and self.prompts.take(slice(requests))
        return dataclasses.replace(self, origin=dataclasses.replace(self.origin, paths=(), options={}), **columns)

    def take(self, requests: Column) -> Self:
        """Returns these requests in this order, with lanes as if no others had been seen."""
        columns = {name: getattr(self, name)[requests] for name in REQUEST_COLUMNS}
        columns["attributes"] = attributes_of(self.attributes, requests)
        columns["prompts"] = self.prompts and self.prompts.take(requests)
        columns["conversation"] = _numbered_in_order(columns["conversation"])
        lengths = self.known_tokens[requests]
        lanes = renumber(self.lane_parent.tolist(), self.lane_start.tolist(), columns["tip"].tolist(), lengths.tolist())
        columns["lane_parent"], columns["lane_start"], columns["tip"] = map(column_of, lanes)
        return dataclasses.replace(self, **columns)

    def canonical(self) -> Self:
        """Returns the form in which equal traces have equal columns. A request brings no new lane but its tip."""
        return self.take(np.arange(len(self)))

    def sharing(self) -> tuple[Column, Column]:
        """Returns each request's longest prefix seen before, in tokens, and which request brought its end, or -1."""
        trace = self.canonical()
        _, bringer = np.unique(trace.tip, return_index=True)
        brings = bringer[trace.tip] == np.arange(len(trace))
        lane = np.where(brings, trace.lane_parent[trace.tip], trace.tip)
        return np.where(brings, trace.lane_start[trace.tip], trace.known_tokens), np.where(lane < 0, -1, bringer[lane])

    def with_lanes(self, requests: Column, parent: Column, start: Column) -> Self:
        """Gives each of these requests a new lane of its own as its tip."""
        tip = self.tip.copy()
        tip[requests] = len(self.lane_parent) + np.arange(len(requests))
        lane_parent, lane_start = np.append(self.lane_parent, parent), np.append(self.lane_start, start)
        return dataclasses.replace(self, tip=tip, lane_parent=lane_parent, lane_start=lane_start)


def column_of(numbers: list[int]) -> Column:
    """Is faster than `np.array`, which first searches a list for its shape."""
    return np.fromiter(numbers, np.int64, len(numbers))


def scale_ns(times_ns: Column, speedup: float) -> Column:
    return times_ns if speedup == 1 else np.rint(times_ns / speedup).astype(np.int64)


def previous_turn(conversation: Column) -> Column:
    """Returns, for each request, the one before it in its conversation, or -1."""
    order = np.argsort(conversation, kind="stable")
    follows = (conversation[order[1:]] == conversation[order[:-1]]) & (conversation[order[1:]] >= 0)
    previous = np.full(len(conversation), -1)
    previous[order[1:][follows]] = order[:-1][follows]
    return previous


def _numbered_in_order(conversation: Column) -> Column:
    known = conversation >= 0
    _, first, inverse = np.unique(conversation[known], return_index=True, return_inverse=True)
    numbered = conversation.copy()
    numbered[known] = np.argsort(np.argsort(first))[inverse]
    return numbered
