"""Where each message and the tools lie in a rendered prompt."""

import bisect
import json
import sys
from array import array
from collections import Counter

from kvsim_traces.reading.rows import Record
from kvsim_traces.text.conversation import Message

_TAIL_CHARS = 32
_MOST_SEARCHES_IN_VAIN = 16  # for each role, since each runs through the whole prompt


class Layout:
    """Finds the fields by their text. Each lasts until the next begins."""

    __slots__ = "_places", "_starts"

    def __init__(self, starts: list[tuple[int, str]]) -> None:
        self._starts = array("q", [start for start, _ in starts])
        self._places = [sys.intern(place) for _, place in starts]

    def place_at(self, offset_chars: int) -> str | None:
        index = bisect.bisect_right(self._starts, offset_chars + 1)  # a token may take in the space before a field
        return self._places[index - 1] if index else None


def layout_of(prompt: str, messages: list[Message], tools: list[Record]) -> tuple[Layout, list[str]]:
    """Returns a prompt's layout, and the roles of the messages whose text it lacks."""
    starts: list[tuple[int, str]] = []
    gaps: list[tuple[int, int]] = []
    lacking: dict[str, None] = {}
    in_vain: Counter[str] = Counter()
    end = 0
    for message in messages:
        spans = []
        for text in filter(None, map(str.strip, message.texts)):
            if in_vain[message.role] >= _MOST_SEARCHES_IN_VAIN:
                break
            if span := _span(prompt, text, end):
                spans.append(span)
                gaps.append((end, span[0]))
                end = span[1]
            else:
                in_vain[message.role] += 1
                lacking |= {} if _span(prompt, text, 0) else {message.role: None}
        if spans:
            start = spans[0][0]
            reasoning_at = prompt.find(message.reasoning.strip(), *gaps[-len(spans)]) if message.reasoning else -1
            starts.append((start if reasoning_at < 0 else reasoning_at, message.place))
        elif message.calls and starts:
            starts.append((end + 2, message.place))  # templates spell calls in too many ways to search for them
    if tools:
        name = tools[0]["function"]["name"]
        for after, before in [*gaps, (end, len(prompt))]:
            if (at := prompt.find(name, after, before)) >= 0:
                starts.append((max(prompt.rfind("\n", after, at), after + 2), "tools"))
                break
    return Layout(sorted(starts, key=lambda start: start[0])), list(lacking)


def _span(prompt: str, text: str, start: int) -> tuple[int, int] | None:
    """Finds a text as it is, or as JSON, or by its end, since templates cut thinking from the front."""
    if (at := prompt.find(text, start)) >= 0:
        return at, at + len(text)
    for spelling in (json.dumps(text, ensure_ascii=False)[1:-1], text.rpartition("</think>")[2].strip()[-_TAIL_CHARS:]):
        if (at := prompt.find(spelling, start)) >= 0:
            return at, at + len(spelling)
    return None
