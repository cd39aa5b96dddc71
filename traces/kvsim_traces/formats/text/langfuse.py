from kvsim_base.keys import squash
from kvsim_traces.formats.text.base import FAILED, NO_CALL
from kvsim_traces.formats.text.chat import Chat
from kvsim_traces.formats.text.spans import durations_ms
from kvsim_traces.reading.rows import Record, checked_tokens, to_row
from kvsim_traces.text.answers import Counts, Usage, read_response, read_usage
from kvsim_traces.text.bodies import PROMPT_KEYS
from kvsim_traces.text.fields import Fields, parsed


class Langfuse(Chat):
    """Langfuse's exports of observations. Read by their text with --tokenizer, else by their counts."""

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        names = set(map(squash, next(iter(_observations(sample)), {})))
        return {"type", "starttime"} <= names and bool(names & {"input", "usagedetails", "traceid"})

    def add_record(self, record: Record) -> None:
        for observation in _observations(record):
            with self.one_of_many():
                self._add_observation(Fields(observation, "the observation"))

    def _add_observation(self, row: Fields) -> None:
        if row.text("type").strip().upper() != "GENERATION":
            self.reading.note(NO_CALL)
            return
        if row.text("level").strip().upper() == "ERROR":
            self.reading.note(FAILED)
            return
        response = read_response(row.take("output"), self.reading)
        response.usage = self._usage(row.inner("usage_details")) | read_usage(row) | response.usage
        response.usage |= self._usage(row.inner("usage"))
        written = row.take(*PROMPT_KEYS)
        body = parsed(written)
        if not (isinstance(body, dict) and Fields(body, "input").has(*PROMPT_KEYS)):
            body = {"input": written}
        times = durations_ms(row.take("start_time"), row.take("completion_start_time"), row.take("end_time"))
        about = {"model": row.take("provided_model_name"), **times}
        self.add_request([row.record, about, row.inner("model_parameters").record | body], response)

    def _usage(self, details: Fields) -> Usage:
        """Its keys are meant not to overlap. A total that leaves the cached tokens out shows that they do."""
        if not details.has("input", "output"):
            return read_usage(details)
        counts = {
            squash(key): to_row({"prompt_tokens": value}, Counts).prompt_tokens or 0
            for key, value in details.record.items()
            if squash(key).startswith(("input", "output", "cache", "total")) and "cost" not in squash(key)
        }
        prompt = sum(count for key, count in counts.items() if key.startswith(("input", "cache")))
        output = sum(count for key, count in counts.items() if key.startswith("output"))
        cached = [count for key, count in counts.items() if "cached" in key or "cacheread" in key]
        if counts.get("total") == counts.get("input", 0) + counts.get("output", 0):
            prompt, output = counts.get("input", 0), counts.get("output", 0)
        elif any(cached) and self.options.tokenizer is None:
            self.reading.note("Cached tokens are added to `input`, though some integrations count them in both. Calls")
        return Usage(
            checked_tokens("the prompt", prompt), checked_tokens("the answer", output), max(cached, default=None)
        )


def _observations(record: Record) -> list[Record]:
    """The API gives them in pages, under `data`."""
    page = record.get("data")
    return page if isinstance(page, list) and all(isinstance(item, dict) for item in page) else [record]
