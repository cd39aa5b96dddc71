"""What the logs of counts have in common: their calls are gathered, put in time order, and linked into lanes."""

import functools
from typing import Any, ClassVar

from kvsim_base.errors import InputError
from kvsim_base.keys import squash
from kvsim_traces.formats.usage.history import Call, History
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.ledger import EXACT, UNSTATED
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import BadRow, R, Record, checked_tokens
from kvsim_traces.reading.times import day_comes_first, sort_key
from kvsim_traces.turns import SHARING_IS_DERIVED


class UsageFormat(Format[R]):
    """A subclass hands each call that it finds to `keep`, and may amend it until all rows are read."""

    may_lack_ids = True
    derives_history = True
    sharing_rule: ClassVar[str] = (
        "a call opens with the whole prompt of the one before it, by the same agent and model. "
        "The answer is computed again (or: --answers-recur)"
    )

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        if options.turns == "increments":
            raise InputError("this log counts whole prompts; leave --turns increments out")
        self.calls: list[Call] = []
        self._without_prompt = 0

    def keep(self, call: Call, record: Record) -> None:
        """Keeps a call, with the attributes in its record. Those go before the ones that the format derived."""
        if not call.prompt_tokens:
            self._without_prompt += 1
            return
        checked_tokens("the prompt", call.prompt_tokens)
        named = set(map(squash, self.options.columns or ()))
        derived = {"cached_tokens": call.cached_tokens} | call.attributes
        call.attributes = {name: value for name, value in derived.items() if squash(name) not in named}
        call.attributes |= {k: v for k, v in record.items() if v is not None and self.attributes.names_attribute(k)}
        call.place = self.ledger.file, self.ledger.line
        self.calls.append(call)

    def count(self, what: str, number: int) -> None:
        """States an assumption with the number of cases, if there are any."""
        if number:
            self.assumptions.append(f"{what}: {number:,}.")

    def finish(self) -> None:
        self.count("Calls that were logged with no prompt tokens are left out", self._without_prompt)
        prefix_tokens = self.options.assume_prefix
        has_conversations = any(call.conversation not in (None, "") for call in self.calls)
        history = History(prefix_tokens, self.holds_answers)
        lanes: dict[Call, int] = {}
        for call in self._in_time_order():
            self.ledger.file, self.ledger.line = call.place
            if has_conversations or prefix_tokens:
                earlier, tokens = history.opening_of(call)
                lanes[call] = self._enter_after(
                    call, history.known_tokens(call), lanes[earlier] if earlier else -1, tokens
                )
            else:
                self._enter(call, None)
        if has_conversations:
            self._describe(history)
        if prefix_tokens:
            self.assumptions.append(
                f"Sharing is assumed, not observed: all prompts open with the same {prefix_tokens:,} tokens."
            )

    def _in_time_order(self) -> list[Call]:
        """A call without a time that can be read stays behind the one before it in its conversation."""
        last: dict[str, float] = {}
        keys: dict[Call, float] = {}
        for call in self.calls:
            try:
                if call.time is not None:
                    last[str(call.conversation)] = sort_key(call.time, self._day_first)
            except BadRow:
                pass  # the row is named when the times are read
            keys[call] = last.get(str(call.conversation), 0)
        return sorted(self.calls, key=keys.__getitem__)

    @functools.cached_property
    def _day_first(self) -> bool:
        if self.options.date_order:
            return self.options.date_order == "day-first"
        return bool(day_comes_first(call.time for call in self.calls if isinstance(call.time, str)))

    def _enter(self, call: Call, known_tokens: int | None) -> None:
        """Enters a call, with a new lane if its tokens are given. One id of its own stands for all of them."""
        ids: Any = None if known_tokens is None else [len(self.ledger.tip)]
        size, sizes = (UNSTATED, None) if known_tokens is None else (EXACT, [known_tokens])
        lengths = call.prompt_tokens, call.output_tokens
        self.ledger.add(call.time, *lengths, ids, size, None, call.conversation, call.delay_ns, sizes)
        self.attributes.read({**call.attributes, "subagent_id": call.agent}, len(self.ledger.tip) - 1)

    def _enter_after(self, call: Call, known_tokens: int, lane: int, shared_tokens: int) -> int:
        """Enters a call that opens with so many tokens of a lane and those above it, and returns its own lane.

        Spelling each history out as a list of ids would take time in the square of a conversation's calls.
        """
        ledger = self.ledger
        while lane >= 0 and ledger.lane_start[lane] >= shared_tokens:
            lane = ledger.lanes.parent[lane]
        if shared_tokens == known_tokens:  # it brings nothing new
            self._enter(call, None)
            ledger.tip[-1], ledger.covered[-1], ledger.id_tokens[-1] = lane, known_tokens, EXACT
            return lane
        self._enter(call, known_tokens)
        own = ledger.tip[-1]
        ledger.lanes.parent[own], ledger.lane_start[own] = lane, shared_tokens
        return own

    def _describe(self, history: History) -> None:
        self.assumptions.append(f"{SHARING_IS_DERIVED}: within a conversation, {self.sharing_rule}.")
        if not self.holds_answers:
            rewritten = "Calls whose prompt shrank or was compacted share only what the server had cached of it"
            self.count(rewritten, history.counts["rewrote"])
        if not self.options.assume_prefix:
            warm = history.counts["started_warm"]
            found = f", though the server had the opening of {warm:,} first calls cached" if warm else ""
            self.assumptions.append(f"Conversations share nothing with one another{found} (or: --assume-prefix).")
