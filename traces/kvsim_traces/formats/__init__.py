"""A file for each trace format."""

from kvsim_traces.formats.bailian import Bailian
from kvsim_traces.formats.benchmarks import SglangBench, VllmBench
from kvsim_traces.formats.dynamo import Dynamo
from kvsim_traces.formats.lengths import Azure, BurstGpt, Vidur
from kvsim_traces.formats.lmcache import LmCache
from kvsim_traces.formats.mooncake import Mooncake
from kvsim_traces.formats.ragpulse import RagPulse
from kvsim_traces.formats.table import Table
from kvsim_traces.formats.text import TEXT_FORMATS
from kvsim_traces.formats.tokens import TokenIds
from kvsim_traces.formats.usage.anthropic import UsageTable
from kvsim_traces.formats.usage.claude_code import ClaudeCode
from kvsim_traces.formats.usage.codex import Codex
from kvsim_traces.formats.usage.tracelab import TraceLab, TraceLabCsv
from kvsim_traces.formats.weka import Weka
from kvsim_traces.reading.format import AnyFormat

# A new format is one file and one line here. The first to recognise a file reads it, so look-alikes come first.
FORMATS: dict[str, type[AnyFormat]] = {
    "sglang-bench": SglangBench,
    "vllm-bench": VllmBench,
    "weka": Weka,
    "ragpulse": RagPulse,
    "bailian": Bailian,
    "lmcache": LmCache,
    "dynamo": Dynamo,
    "claude-code": ClaudeCode,
    "codex": Codex,
    "tracelab": TraceLab,
    "tracelab-csv": TraceLabCsv,
    "tokens": TokenIds,
    **TEXT_FORMATS,
    "usage": UsageTable,
    "mooncake": Mooncake,
    "azure": Azure,
    "vidur": Vidur,
    "burstgpt": BurstGpt,
    "table": Table,
}
