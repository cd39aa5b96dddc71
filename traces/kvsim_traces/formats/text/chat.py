from collections.abc import Callable

from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.formats.text.base import FAILED, NO_CALL, Call, TextFormat
from kvsim_traces.formats.text.chains import Chains
from kvsim_traces.formats.tokens import Envelope, TokenIds
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import BadRow, Record, fields_by_key, keys_for, to_row
from kvsim_traces.reading.time_fields import named_time_unit
from kvsim_traces.reading.user_columns import decoded, value_at
from kvsim_traces.text.answers import Counts, Response, has_failed, read_response, read_usage
from kvsim_traces.text.bodies import HARMLESS, PROMPT_KEYS, SYSTEM_KEYS, read_prompts
from kvsim_traces.text.conversation import Conversation, PlainText, Prompt, Reading
from kvsim_traces.text.fields import Fields, keys, parsed

_WRAPPERS = keys("body request request_body params payload")
_BESIDE_A_WRAPPER = keys(
    f"tools functions documents extra extra_body chat_template_kwargs previous_response_id {' '.join(SYSTEM_KEYS)}"
)
_IDS = keys("hash_ids ids block_ids block_hashes")
_PROMPT_KEYS = keys(" ".join(PROMPT_KEYS))
_URL_KEYS = keys("url endpoint path")
_OTHER_ENDPOINTS = "/embeddings", "/count_tokens", "/tokenize", "/moderations", "/rerank", "/models"
_SIGNS_OF_AIPERF = [
    *map(keys, ["payload", "extra", "message_mode", "text_input"]),
    *map(keys, ["timestamp output_length", "timestamp input_length", "session_id delay"]),
]
_BARE_ROW = keys("timestamp session_id messages tools")
_CONVERSATION_KEYS = "session_id", "conversation_id"
_LEAST_GAP_MS = 100
_OF_THE_LOG = keys(
    "method url endpoint path logged_at end_time status status_code error response response_body output usage "
    "total_tokens prompt_tokens_details input_tokens_details trace_id latency latency_ms duration_ms"
)
_ACCOUNTED_FOR = HARMLESS | _OF_THE_LOG | set(fields_by_key(Envelope)) | set(fields_by_key(Counts))


def layers_of(record: Record, parse: Callable[[object], object] = decoded) -> list[Record]:
    """Returns a record, and each object on the way down to the request's body."""
    layers = [record]
    while len(layers) < 4 and not _holds_prompt(layers[-1]):
        inner = (parse(value) for key, value in layers[-1].items() if squash(key) in _WRAPPERS)
        if (layer := next((value for value in inner if isinstance(value, dict)), None)) is None:
            break
        layers.append(layer)
    return layers


def is_from_aiperf(sample: Record) -> bool:
    names = set(map(squash, sample))
    return any(signs <= names for signs in _SIGNS_OF_AIPERF)


def _holds_prompt(record: Record) -> bool:
    return any(isinstance(value, str | list | dict) for key, value in record.items() if squash(key) in _PROMPT_KEYS)


class Chat(TextFormat):
    """Batch files and logs of requests to OpenAI's and Anthropic's APIs. Needs --tokenizer, or the server's counts."""

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        if not self.names_column("timestamp") and (timed := _time_of(layers_of(sample))):
            unit = named_time_unit(timed, Envelope)
            self.time_unit, self.names_its_unit = unit or type(self).time_unit, unit is not None
        if is_from_aiperf(sample) and not self.names_its_unit:
            self.time_unit = "ms"

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        """A table that has ids beside its text shows its own sharing, and is left to the formats of ids."""
        has_ids = _IDS & set(map(squash, sample)) or TokenIds.recognises(sample)
        return _holds_prompt(layers_of(sample)[-1]) and not has_ids

    def prepare(self, sources: list[Source]) -> list[Source]:
        self._chains = Chains(self)
        return super().prepare(sources)

    def add_record(self, record: Record) -> None:
        self.add_request(layers_of(record, parsed))

    def add_request(self, layers: list[Record], response: Response | None = None) -> None:
        """Enters the request whose body is the last layer. Its time and its attributes may be in any of them."""
        outer, body = Fields(layers[0], "the row"), _body_of(layers)
        urls = (str(value) for layer in layers for key, value in layer.items() if squash(key) in _URL_KEYS)
        only_fetches = any(layer.get("method") in ("GET", "HEAD", "OPTIONS", "DELETE") for layer in layers)
        if only_fetches or any(url.partition("?")[0].endswith(_OTHER_ENDPOINTS) for url in urls):
            self.reading.note(NO_CALL)
            return
        prompts = self._prompts(body)
        if response is None:
            answers_each = body.take("n") if type(body.take("n")) is int and body.take("n") > 0 else 1
            response = read_response(outer.take("response", "response_body", "output"), self.reading, answers_each)
            response.usage = read_usage(outer) | read_usage(outer.inner("usage")) | response.usage
            response.id = response.id or outer.text("response_id")
            if not response.id and outer.has("output"):  # the row is the response too
                response.id = outer.text("id")
        if response.failed or has_failed(outer):
            self.reading.note(FAILED)
            return
        envelope = _envelope_of([*layers[:-1], body.record], response.created)
        if envelope.session_id is None and isinstance(name := outer.take("conversation", "session"), str | int):
            envelope.session_id = name
            body.take("session" if body.has("input") else "conversation", "session")  # else it has a history to miss
        if envelope.session_id is None:
            names = (value_at(layer.get("metadata"), key) for layer in layers for key in _CONVERSATION_KEYS)
            envelope.session_id = next((name for name in names if isinstance(name, str | int)), None)
        named = {name: layers[0].get(name) for name in self.options.columns or ()}
        records = [named, body.record, *layers[-2::-1], {"stop_reason": response.stop_reason, "id": response.id}]
        if len(prompts) > 1:
            self.reading.note(
                "Each prompt in a list is a request, and the counts of the whole list are not used. Lists"
            )
            for index, prompt in enumerate(prompts):
                answer = response.answers[index] if len(response.answers) == len(prompts) else None
                self.enter(Call(envelope, prompt, answer, records=records))
        else:
            call = Call(
                envelope, next(iter(prompts), None), next(iter(response.answers), None), response.usage, records
            )
            self.add_turn(call, body, response.id)
        if self.options.tokenizer is not None or (prompts and isinstance(prompts[0], list)):
            self.name_untaken(body, _ACCOUNTED_FOR, "a request")

    def _prompts(self, body: Fields) -> list[Prompt]:
        """Without a tokenizer the counts stand in for text, so nothing is said of what is wrong with it."""
        if self.options.tokenizer is not None:
            return read_prompts(body, self.reading)
        try:
            prompts = read_prompts(body, Reading())
        except BadRow:
            return [PlainText("")]
        return prompts if prompts and isinstance(prompts[0], list) else prompts[:1]

    def add_turn(self, call: Call, body: Fields, response_id: str) -> None:
        """Enters a call, after the history that its `previous_response_id` brings. That may come later in the log."""
        previous_id = body.text("previous_response_id")
        if isinstance(call.prompt, Conversation) and (previous_id or (response_id and body.has("input"))):
            self._chains.add(call, call.prompt, previous_id, response_id)
        else:
            self.enter(call)

    def finish(self) -> None:
        self._chains.finish()
        super().finish()
        is_stated = self.options.time_unit or self.names_its_unit or self.time_unit != "s"
        if "timestamp" in self.sample and not is_stated:
            self._choose_time_unit()

    def _choose_time_unit(self) -> None:
        """Bare messages with a timestamp may be AIPerf's, in ms, or any log's, in seconds. Their gaps tell."""
        times = [time for time in self.ledger.times if isinstance(time, int | float)]
        if not times or min(times) >= min(max(times), 10**8):  # later times count from 1970, and show their unit
            return
        span = max(times) - min(times)
        are_far_apart = span >= _LEAST_GAP_MS * (len(times) - 1)
        is_bare = set(map(squash, self.sample)) <= _BARE_ROW
        if is_bare:
            self.time_unit = "ms" if are_far_apart else "s"
        if is_bare or are_far_apart:
            other, span_s = ("s", span / 1000) if self.time_unit == "ms" else ("ms", span)
            self.assumptions.append(
                f"Warning: nothing states the times' unit. They are read as {self.time_unit}, and span {span_s:,g} s. "
                f"If that is wrong, pass --time-unit {other}."
            )


def _body_of(layers: list[Record]) -> Fields:
    """Returns the last layer, with the parts of a request that lie around it and its extras merged in."""
    around = {key: value for layer in layers[:-1] for key, value in layer.items() if squash(key) in _BESIDE_A_WRAPPER}
    body = Fields(around | layers[-1], "the request")
    if not body.has("extra", "extra_body"):
        return body
    own = {key: value for key, value in body.record.items() if squash(key) not in ("extra", "extrabody")}
    return Fields(own | body.inner("extra", "extra_body").record, "the request")


def _time_of(layers: list[Record]) -> Record:
    """Returns the field whose name best says that it is the arrival. Of equal names, the outermost counts."""
    merged = {key: value for layer in reversed(layers) for key, value in layer.items() if value not in (None, "")}
    return {key: merged[key] for key in keys_for("timestamp", merged, Envelope)[:1]}


def _envelope_of(layers: list[Record], answered_at: object) -> Envelope:
    """Takes each field from the outermost layer that has it."""
    envelope, *inner = (to_row(layer, Envelope) for layer in layers)
    if any(each.timestamp is not None for each in inner):
        envelope.timestamp = to_row(_time_of(layers), Envelope).timestamp
    if answered_at and envelope.timestamp in (None, ""):
        envelope.timestamp = to_row({"created": answered_at}, Envelope).timestamp
    for each in inner:
        for name in Envelope.__struct_fields__:
            if getattr(envelope, name) in (None, ""):
                setattr(envelope, name, getattr(each, name))
    return envelope
