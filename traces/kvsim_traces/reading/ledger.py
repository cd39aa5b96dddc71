"""The rows of a trace as they are read, with their ids already turned into lanes. Compiled."""

from typing import Final

from kvsim_traces.lanes import NO_LANE, Ids, LaneBuilder
from kvsim_traces.reading.id_text import spelled_alike

MISSING: Final = -1
UNSTATED: Final = 0
"""As `id_tokens`, it says that the tokens for each id are found later, from all rows together."""
EXACT: Final = -1
"""As `id_tokens`, it says that the ids are tokens, or come with their sizes."""


class Ledger:
    """Collects the rows of a trace while they are read."""

    def __init__(self, id_scope: str) -> None:
        self.file = 0  # where the next row comes from; the collector keeps these two current
        self.line = 0
        self._scope_is_conversation = id_scope == "conversation"
        self._scope_is_file = id_scope == "file"
        self.conversations: dict[tuple[int, str], int] = {}  # numbers by file and name
        self.lanes = LaneBuilder()

        self.lane_row: list[int] = []  # the row that brought each lane
        self.lane_start: list[int] = []  # in that row's ids; in tokens if they are EXACT

        self.files: list[int] = []
        self.lines: list[int] = []
        self.times: list[object] = []  # numbers in the trace's unit, dates as text, or None
        self.prompt_tokens: list[int] = []
        self.output_tokens: list[int] = []
        self.conversation: list[int] = []
        self.delay_ns: list[int] = []
        self.id_tokens: list[int] = []
        self.covered: list[int] = []  # how many ids the row has; how many tokens they cover if they are EXACT
        self.tip: list[int] = []

    def add(
        self,
        time: object,
        prompt_tokens: int,
        output_tokens: int | None,
        ids: Ids | None,
        id_tokens: int = UNSTATED,
        scope: object = None,  # rows of different scopes, such as models, share nothing
        conversation: object = None,
        delay_ns: int = MISSING,
        sizes: list[int] | None = None,  # the tokens of each id, where they vary
    ) -> None:
        file = self.file if self._scope_is_file else 0
        number = MISSING
        if conversation is not None and conversation != "":
            number = self.conversations.setdefault((file, str(conversation)), len(self.conversations))
        self.files.append(self.file)
        self.lines.append(self.line)
        self.times.append(time)
        self.prompt_tokens.append(prompt_tokens)
        self.output_tokens.append(MISSING if output_tokens is None else output_tokens)
        self.conversation.append(number)
        self.delay_ns.append(delay_ns)
        self.id_tokens.append(id_tokens)
        self.covered.append(MISSING)
        self.tip.append(NO_LANE)
        if ids is not None:
            self.set_ids(len(self.tip) - 1, ids, scope, sizes)

    def set_ids(self, row: int, ids: Ids, scope: object, sizes: list[int] | None = None) -> None:
        """Gives a row its ids. A format that finds them later must still do so in the order of the rows."""
        if isinstance(ids, bytes):
            self.covered[row] = ids.count(b",")
        else:
            ids = spelled_alike(ids)
            self.covered[row] = len(ids) if sizes is None else sum(sizes)
        if not ids:
            return
        owner = self.files[row] if self._scope_is_file else 0
        if self._scope_is_conversation:
            owner = self.conversation[row] if self.conversation[row] != MISSING else -1 - row
        tip = self.tip[row] = self.lanes.add(ids, (owner, scope, self.id_tokens[row]))
        if tip == len(self.lane_row):
            start = self.lanes.start[tip]
            self.lane_row.append(row)
            self.lane_start.append(start if sizes is None else sum(sizes[:start]))
