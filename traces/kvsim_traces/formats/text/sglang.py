import datetime
from typing import Any

from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.formats.text.base import NO_CALL, Call, TextFormat
from kvsim_traces.formats.tokens import Envelope
from kvsim_traces.reading.rows import BadRow, Record, to_row
from kvsim_traces.reading.times import as_number, checked_number, date_ns
from kvsim_traces.text.answers import read_usage
from kvsim_traces.text.bodies import token_ids
from kvsim_traces.text.conversation import Message, PlainText, Prompt
from kvsim_traces.text.fields import Fields, keys

_KEPT_AT_EACH_END = 1024  # of a long list or text, at level 2
_NOT_IN_THE_TOKENS = "image_data", "audio_data", "video_data", "input_embeds", "session_params"
_READ_OR_HARMLESS = keys("""
    text input_ids rid lora_path lora_id priority cache_salt extra_key session_id conversation_id sampling_params stream
    return_logprob logprob_start_len top_logprobs_num token_ids_logprob return_text_in_logprobs log_metrics modalities
    custom_logit_processor bootstrap_host bootstrap_port bootstrap_room routed_dp_rank data_parallel_rank routing_key
    http_worker_ipc require_reasoning max_thinking_tokens custom_labels external_trace_header received_time
""")


class SglangLog(TextFormat):
    """SGLang's request log, as JSON at level 3. Token ids need no tokenizer."""

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        return {"event", "rid", "obj"} <= set(map(squash, sample))

    def prepare(self, sources: list[Source]) -> list[Source]:
        self._received: dict[str, tuple[Fields, int, int]] = {}  # with its file and line
        return super().prepare(sources)

    def add_record(self, record: Record) -> None:
        """Each request is logged twice. The first line has its time, and the second its answer."""
        row = Fields(record, "the row")
        event, rid = row.text("event").strip().lower(), str(row.take("rid"))
        if event == "request.received":
            if rid in self._received:
                self._enter_unfinished(rid)
            self._received[rid] = row, self.ledger.file, self.ledger.line
        elif event == "request.finished":
            received, _, _ = self._received.pop(rid, (None, 0, 0))
            self._enter(received or row, row.take("out"), logged_at_end=received is None)
        else:
            self.reading.note(NO_CALL)

    def finish(self) -> None:
        for rid in list(self._received):
            self._enter_unfinished(rid)
        super().finish()

    def _enter_unfinished(self, rid: str) -> None:
        place = self.ledger.file, self.ledger.line
        row, self.ledger.file, self.ledger.line = self._received.pop(rid)
        with self.one_of_many():
            self._enter(row, None, logged_at_end=False)
        self.ledger.file, self.ledger.line = place

    def _enter(self, row: Fields, outs: Any, logged_at_end: bool) -> None:
        request = row.inner("obj")
        written = request.take("input_ids") or request.take("text")
        one_prompt = list if request.take("input_ids") else str
        is_batch = isinstance(written, list) and bool(written) and isinstance(written[0], one_prompt)
        outs = outs if isinstance(outs, list) else [outs]
        for name in filter(request.take, _NOT_IN_THE_TOKENS):
            self.reading.warn("these fields are not read, so a match does not end where they differ", name)
        switched_on = {key: value for key, value in request.record.items() if value and key not in _NOT_IN_THE_TOKENS}
        self.reading.name_untaken(Fields(switched_on, "obj"), _READ_OR_HARMLESS, "obj")
        for index, prompt in enumerate(written if is_batch else [written]):
            own = {key: _own(value, index) if is_batch else value for key, value in request.record.items()}
            out = Fields(_own(outs, index) or {}, "out")
            meta = out.inner("meta_info")
            own = {key: own.get(key) for key in ("lora_path", "lora_id", "priority", "rid", "session_id")} | {
                "cache_salt": own.get("cache_salt") or own.get("extra_key")
            }
            envelope = to_row(own | row.record, Envelope)
            latency_s = (
                checked_number("e2e_latency", meta.text("e2e_latency"), 1e6) if meta.has("e2e_latency") else None
            )
            if logged_at_end and latency_s:
                envelope.timestamp = _earlier(envelope.timestamp, latency_s)
            reason = meta.take("finish_reason")
            measured = {
                "e2e_ms": latency_s and latency_s * 1000,
                "stop_reason": reason.get("type") if isinstance(reason, dict) else reason,
            }
            if not prompt and outs == [None]:
                self.reading.warn("requests that were logged with neither a prompt nor an end are left out")
                return
            self.enter(Call(envelope, _prompt(prompt), _answer(out), read_usage(meta), [own, row.record, measured]))


def _own(value: Any, index: int) -> Any:
    """Returns one request's share of a field of a batch."""
    return (value[index] if index < len(value) else None) if isinstance(value, list) else value


def _is_cut(value: object) -> bool:
    if isinstance(value, list):
        return "..." in value
    return isinstance(value, str) and value[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END].strip() == "..."


def _prompt(written: object) -> Prompt | None:
    if _is_cut(written):
        raise BadRow("the middle of its prompt was cut out, as at level 2; log with --log-requests-level 3")
    return None if not written else PlainText(written) if isinstance(written, str) else token_ids(written, "input_ids")


def _answer(out: Fields) -> Message | list[int] | None:
    written = out.take("output_ids") or out.take("text")
    if not written or _is_cut(written):
        return None
    return Message("", "assistant", [written]) if isinstance(written, str) else token_ids(written, "output_ids")


def _earlier(time: Any, by_s: float) -> Any:
    if time is None or as_number(time) is not None:
        return time and checked_number("the time", time) - by_s
    since_1970 = datetime.timedelta(microseconds=date_ns(time.strip(), day_first=False) // 1000, seconds=-by_s)
    return (datetime.datetime(1970, 1, 1) + since_1970).isoformat()
