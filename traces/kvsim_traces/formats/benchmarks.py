"""The results of vLLM's and SGLang's serving benchmarks. A record is a whole run, with a list for each figure."""

from typing import Annotated, Any, ClassVar, TypeAlias

import msgspec

from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.limits import MAX_SPAN_S
from kvsim_traces.reading.clients import Load, Served, sendings
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.ledger import EXACT, UNSTATED
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import BadRow, Record, Tokens, WholeRow
from kvsim_traces.reading.times import as_number

Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=MAX_SPAN_S)]


class Run(WholeRow):
    backend: str = ""
    model_id: str | None = None
    server_info: Any = None
    request_rate: float | str = "inf"
    burstiness: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    max_concurrency: Tokens | None = None
    duration: Seconds | None = None

    # The details, with an entry for each request.
    input_lens: list[Tokens] = msgspec.field(default_factory=list)
    output_lens: list[Tokens] = msgspec.field(default_factory=list)
    ttfts: list[Seconds] | None = None
    itls: list[list[Seconds]] | None = None
    latencies: list[Seconds] | None = None
    start_times: list[Annotated[float, msgspec.Meta(ge=0, le=1e11)]] | None = None
    queue_times: list[float] | None = None
    cached_tokens: list[Tokens | None] | None = None
    errors: list[Any] | None = None


_MARKS = {"inputlens", "ttfts"}, {"inputlens", "outputlens"}, {"completed", "requestthroughput"}
_DETAILS = Run.__struct_fields__[Run.__struct_fields__.index("input_lens") :]


class _Benchmark(Format[Run]):
    row_type = Run
    names_its_unit = True
    may_lack_ids = True
    details_flag: ClassVar[str]

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        self._runs: list[tuple[Run, int, int]] = []  # each with its file and its line

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        """A file without the details is recognised too, so that the error can say what it lacks."""
        keys = set(map(squash, sample))
        return any(marks <= keys for marks in _MARKS)

    def prepare(self, sources: list[Source]) -> list[Source]:
        self._sources = sources
        return sources

    def add(self, row: Run) -> None:
        columns = {name: getattr(row, name) for name in _DETAILS} | self._named(row)
        for name, column in columns.items() if row.input_lens else ():
            if isinstance(column, list) and len(column) != len(row.input_lens):
                raise BadRow(f"{name} has {len(column):,} entries, and input_lens has {len(row.input_lens):,}")
        self._runs.append((row, self.ledger.file, self.ledger.line))

    def _named(self, run: Run) -> Record:
        """Returns the attributes that --columns names: each is a list, or one value for the whole run."""
        return {name: run.record.get(name) for name in self.options.columns or () if name in run.record}

    def finish(self) -> None:
        if not self._runs:
            return
        run, self.ledger.file, self.ledger.line = self._chosen_run()
        source = self._sources[self.ledger.file]
        if not run.input_lens:
            cause = "has a run's totals, and no times of single requests"
            raise source.error(f"{cause}; run the benchmark again with {self.details_flag}", self.ledger.line)
        requests = [index for index in range(len(run.input_lens)) if _succeeded(run, index)]
        if not requests:
            raise source.error("all requests of the run failed; see its `errors`", self.ledger.line)
        if start_times := run.start_times:
            requests.sort(key=lambda index: start_times[index])
        self._enter(run, requests)
        self._remark_on(run, requests)
        self.hints = {name: value for name, value in self._hints(run).items() if isinstance(value, str) and value}

    def _hints(self, run: Run) -> dict[str, object]:
        """Returns what the run says of the `model` and the `engine`."""
        raise NotImplementedError

    def _chosen_run(self) -> tuple[Run, int, int]:
        count, wanted = len(self._runs), self.options.benchmark_run
        if wanted is not None and wanted > count:
            raise self._sources[0].error(f"has no run {wanted:,}; give --benchmark-run from 1 to {count:,}")
        detailed = [number for number, (run, _, _) in enumerate(self._runs, 1) if run.input_lens]
        number = wanted or max(detailed, default=count)
        if count > 1:
            level = "" if wanted else "Warning: "
            self.assumptions.append(f"{level}Of {count:,} benchmark runs, only run {number} is read (--benchmark-run).")
        return self._runs[number - 1]

    def _enter(self, run: Run, requests: list[int]) -> None:
        served = [
            Served(_at(run.start_times, i), _at(run.queue_times, i), _e2e_s(run, i) or _at(run.ttfts, i) or 0)
            for i in requests
        ]
        sent = sendings(served, self._load(run), self.options.seed, self.assumptions)
        prefix_tokens, named = self.options.assume_prefix, self._named(run)
        for index, (at_s, client, delay_ns) in zip(requests, sent, strict=True):
            lengths = run.input_lens[index], run.output_lens[index]
            ids: Any = [0] if prefix_tokens else None
            size, sizes = (EXACT, [min(prefix_tokens, lengths[0])]) if ids else (UNSTATED, None)
            self.ledger.add(at_s, *lengths, ids, size, None, client, delay_ns, sizes)
            own = {name: value[index] if isinstance(value, list) else value for name, value in named.items()}
            self.attributes.read(_measured(run, index) | own)

    def _load(self, run: Run) -> Load:
        stated = as_number(run.request_rate)  # SGLang writes "trace" where a dataset's own times were followed
        achieved = len(run.input_lens) / run.duration if run.duration else self.start_rate
        rate = self.options.start_rate or (stated if stated and stated > 0 else achieved)
        return Load(rate, run.burstiness, run.max_concurrency or None)

    def _remark_on(self, run: Run, requests: list[int]) -> None:
        say, sent = self.assumptions.append, len(run.input_lens)
        if failed := sent - len(requests):
            say(f"Warning: failed requests are left out, with any load they made: {failed:,} of {sent:,}.")
        if whole := sum(_came_whole(run, index) for index in requests):
            say(f"Answers that came in one piece have an end-to-end time and no TTFT: {whole:,}.")
        if run.itls and (bundled := sum(0 < len(run.itls[index]) < run.output_lens[index] - 1 for index in requests)):
            say(f"Some chunks held several tokens, so TPOT counts tokens and not chunks. Such answers: {bundled:,}.")
        if run.ttfts and run.itls and not run.latencies:
            say("A request's end-to-end time is taken as its TTFT plus the gaps between its chunks.")
        if tokens := self.options.assume_prefix:
            say(f"Sharing is assumed, not observed: all prompts open with the same {tokens:,} tokens.")


class VllmBench(_Benchmark):
    """The result of `vllm bench serve --save-result --save-detailed`: lengths and measured times, no ids."""

    details_flag = "--save-result --save-detailed"

    def _hints(self, run: Run) -> dict[str, object]:
        return {"model": run.model_id}  # its backend names a protocol, which any engine may speak


class SglangBench(_Benchmark):
    """The result of SGLang's serving benchmark with `--output-details`: lengths and measured times, no ids."""

    details_flag = "--output-details"

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        own_keys = {"serverinfo", "totaloutputtokensretokenized", "meane2elatencyms"}
        return super().recognises(sample) and bool(own_keys & set(map(squash, sample)))

    def _hints(self, run: Run) -> dict[str, object]:
        server = run.server_info if isinstance(run.server_info, dict) else {}
        engine = run.backend.partition("-")[0]
        return {"model": server.get("model_path"), "engine": engine if engine in ("sglang", "vllm") else None}


def _at(column: list[Any] | None, index: int) -> Any:
    return None if column is None else column[index]


def _succeeded(run: Run, index: int) -> bool:
    """Both benchmarks give a failed request no output tokens, and not always an error."""
    return run.input_lens[index] > 0 and run.output_lens[index] > 0 and not _at(run.errors, index)


def _came_whole(run: Run, index: int) -> bool:
    """Tells whether a long answer was not streamed, so that what is written as its TTFT is the time of its end."""
    return run.output_lens[index] > 1 and _at(run.itls, index) == []


def _e2e_s(run: Run, index: int) -> float | None:
    if run.latencies:
        return run.latencies[index]
    return run.ttfts[index] + sum(run.itls[index]) if run.ttfts and run.itls else None


def _measured(run: Run, index: int) -> Record:
    e2e_s = _e2e_s(run, index)
    return {
        "ttft_ms": None if not run.ttfts or _came_whole(run, index) else 1000 * run.ttfts[index],
        "e2e_ms": None if e2e_s is None else 1000 * e2e_s,
        "cached_tokens": _at(run.cached_tokens, index),
    }
