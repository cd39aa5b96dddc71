"""A file for each trace format. It is imported only when needed, as all of them would slow every start."""

import importlib
from collections.abc import Iterator, Mapping

from kvsim_traces.reading.format import AnyFormat
from kvsim_traces.reading.rows import Record

_MOONCAKE_KEYS = {"timestamp", "input_length", "output_length", "hash_ids"}


class _Formats(Mapping[str, type[AnyFormat]]):
    """Maps each format's name to its class, which is given by its place in this package."""

    def __init__(self, places: dict[str, str]) -> None:
        self._places = places

    def __getitem__(self, name: str) -> type[AnyFormat]:
        module, _, class_name = self._places[name].rpartition(".")
        format: type[AnyFormat] = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
        return format

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


# A new format is one file and one line here. The first to recognise a file reads it, so look-alikes come first.
FORMATS = _Formats(
    {
        "sglang-bench": "benchmarks.SglangBench",
        "vllm-bench": "benchmarks.VllmBench",
        "weka": "weka.Weka",
        "ragpulse": "ragpulse.RagPulse",
        "bailian": "bailian.Bailian",
        "lmcache": "lmcache.LmCache",
        "dynamo": "dynamo.Dynamo",
        "claude-code": "usage.claude_code.ClaudeCode",
        "codex": "usage.codex.Codex",
        "tracelab": "usage.tracelab.TraceLab",
        "tracelab-csv": "usage.tracelab.TraceLabCsv",
        "tokens": "tokens.TokenIds",
        "sharegpt": "text.sharegpt.ShareGpt",
        "sglang-log": "text.sglang.SglangLog",
        "dynamo-payloads": "text.dynamo.DynamoPayloads",
        "otel": "text.otel.OpenTelemetry",
        "litellm": "text.litellm.LiteLlm",
        "langfuse": "text.langfuse.Langfuse",
        "aiperf": "text.aiperf.AiPerf",
        "chat": "text.chat.Chat",
        "usage": "usage.anthropic.UsageTable",
        "mooncake": "mooncake.Mooncake",
        "azure": "lengths.Azure",
        "vidur": "lengths.Vidur",
        "burstgpt": "lengths.BurstGpt",
        "table": "table.Table",
    }
)


def candidates(sample: Record) -> Mapping[str, type[AnyFormat]]:
    """Returns the formats to try on a sample. Mooncake's own fields, with no others, need no second opinion."""
    is_mooncake = sample.keys() == _MOONCAKE_KEYS and isinstance(sample["hash_ids"], list)
    return {"mooncake": FORMATS["mooncake"]} if is_mooncake else FORMATS
