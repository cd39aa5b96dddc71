import itertools
import math
from typing import Any, ClassVar

from kvsim_base.errors import InputError, brief
from kvsim_base.keys import squash
from kvsim_base.sources import Source, open_sources
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.ledger import EXACT
from kvsim_traces.reading.records import records_of, sample_of
from kvsim_traces.reading.rows import BadRow, Name, PromptTokens, Record, Row, Time, Tokens, to_row
from kvsim_traces.reading.times import checked_number

_DAY_S = 86_400
_WEEK_S = 7 * _DAY_S


class RagPulseRow(Row):
    timestamp: Time
    input_length: PromptTokens
    output_length: Tokens
    hash_ids: Record
    session_id: Name | None = None


class Parts(Row):
    """The segments of a prompt, in the publisher's order. Their real order is not recorded."""

    sys_prompt: list[Name]
    passages_ids: list[Name]
    history: list[Name]
    web_search: list[Name]
    user_input: list[Name]


class Segment(Row):
    ALIASES: ClassVar = {
        f"{part}_id": "id" for part in ("sys_prompt", "passage", "history", "web_search", "user_input")
    }
    id: Name
    token_length: Tokens


class RagPulse(Format[RagPulseRow]):
    """RAGPulse's folder: prompts as lists of segments, whose lengths are in side files."""

    row_type = RagPulseRow

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        return _is_side_file(sample) or any(squash(k) == "hashids" and isinstance(v, dict) for k, v in sample.items())

    def prepare(self, sources: list[Source]) -> list[Source]:
        traces = [source for source in sources if not _is_side_file(sample_of(source))]
        if not traces:
            raise sources[0].error("is one of RAGPulse's side files; name the folder that holds 0_trace.jsonl")
        side_files = [source for source in sources if source not in traces] or _side_files_beside(traces[0])
        if not side_files:
            raise traces[0].error("needs RAGPulse's five side files for its lengths; put them in the same folder")
        self._tokens: dict[str, int] = {}
        for source in side_files:
            for line, record in records_of(source):
                try:
                    segment = to_row(record, Segment)
                    if self._tokens.setdefault(str(segment.id), segment.token_length) != segment.token_length:
                        raise BadRow(f"the id {brief(segment.id)} has another length in an earlier row")
                except BadRow as error:
                    raise source.error(f"{error}. Mend the row", line) from None
        return traces

    def add(self, row: RagPulseRow) -> None:
        parts = to_row(row.hash_ids, Parts)
        named = [str(id) for part in Parts.__struct_fields__ for id in getattr(parts, part)]
        if absent := [id for id in named if id not in self._tokens]:
            raise BadRow(f"the id {brief(absent[0])} is in no side file")
        ids: list[Any] = [id for id in named if self._tokens[id]]
        sizes = [self._tokens[id] for id in ids]
        if sum(sizes) > row.input_length:
            raise BadRow(f"its segments have {sum(sizes):,} tokens, more than input_length")
        time = checked_number("timestamp", row.timestamp)
        self.ledger.add(time, row.input_length, row.output_length, ids, EXACT, conversation=row.session_id, sizes=sizes)

    def finish(self) -> None:
        """Moves the second week behind the first, as each counts from 0. Merely shuffled rows are left alone."""
        times: list[Any] = self.ledger.times
        falls = [row for row, (a, b) in enumerate(itertools.pairwise(times), 1) if b < a - _DAY_S]
        if len(falls) > 1 + len(times) // 1000:
            return
        for row in falls:
            shift_s = math.ceil((times[row - 1] - times[row]) / _WEEK_S) * _WEEK_S
            times[row:] = [time + shift_s for time in times[row:]]
            self.assumptions.append(f"The clock restarts at row {row + 1:,}, which is read as the next week.")


def _is_side_file(sample: Record) -> bool:
    return len(sample) == 2 and "tokenlength" in map(squash, sample)


def _side_files_beside(trace: Source) -> list[Source]:
    found = []
    for source in open_sources(trace.path.parent, []) if trace.path else []:
        try:
            if _is_side_file(sample_of(source)):
                found.append(source)
        except InputError:
            continue  # the folder may hold anything else
    return found
