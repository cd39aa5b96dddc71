"""What every API's body comes down to, and what its readers share while they read one log."""

import hashlib
import json
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import TypeAlias

from kvsim_base.errors import brief
from kvsim_traces.reading.rows import Record
from kvsim_traces.text.fields import Fields
from kvsim_traces.text.stand_ins import StandIns

_MOST_NAMES = 12


@dataclass(slots=True)
class Message:
    place: str
    """Where the log has it, such as "messages[3] (user)"."""
    role: str
    texts: list[str]
    """Its parts. A picture is the mark of its stand-in."""
    calls: list[Record] = field(default_factory=list)
    reasoning: str = ""
    names: Record = field(default_factory=dict)
    """Its `name` and its `tool_call_id`, if it has them."""


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    tools: list[Record] = field(default_factory=list)
    template_inputs: Record = field(default_factory=dict)
    continues_last_message: bool = False
    opens_answer: bool = True
    adds_special_tokens: bool = False


@dataclass(slots=True)
class PlainText:
    """A prompt that goes through no template."""

    text: str
    adds_special_tokens: bool = True


Prompt: TypeAlias = Conversation | PlainText | list[int]


class Remarks:
    """Counts what a user must be told of a log. A remark is a sentence without its end, and may list names."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._names: dict[str, dict[str, None]] = {}

    def note(self, remark: str, name: str | None = None) -> None:
        self._counts[remark] += 1
        if name is not None and len(names := self._names.setdefault(remark, {})) <= _MOST_NAMES:
            names[name] = None

    def warn(self, remark: str, name: str | None = None) -> None:
        self.note(f"Warning: {remark}", name)

    def sentences(self) -> list[str]:
        return [f"{remark}: {self._listed(remark) or format(count, ',')}." for remark, count in self._counts.items()]

    def _listed(self, remark: str) -> str:
        names = list(self._names.get(remark, ()))
        return ", ".join(names[:_MOST_NAMES]) + (" and more" if len(names) > _MOST_NAMES else "")


class Reading(Remarks):
    """The state of reading one log."""

    def __init__(self) -> None:
        super().__init__()
        self.stand_ins = StandIns()

    def name_untaken(self, fields: Fields, harmless: Container[str], where: str) -> None:
        for key in fields.untaken(harmless):
            self.warn("these fields are not understood, and reach no prompt", f"{brief(key, 40)} in {where}")

    def media(self, kind: str, source: object) -> str:
        """Returns the mark that stands for a picture, a sound or a file. Equal ones get the same."""
        self.warn("parts that are not text count as one token each, and a match ends at one that differs", kind)
        return self.stand_ins.mark_of(kind, hashlib.sha256(json.dumps(source, sort_keys=True).encode()).digest())
