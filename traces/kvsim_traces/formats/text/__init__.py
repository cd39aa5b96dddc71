"""The formats whose prompts are text. Each finds the body, the time and the usage in its log."""

from kvsim_traces.formats.text.aiperf import AiPerf
from kvsim_traces.formats.text.chat import Chat
from kvsim_traces.formats.text.dynamo import DynamoPayloads
from kvsim_traces.formats.text.langfuse import Langfuse
from kvsim_traces.formats.text.litellm import LiteLlm
from kvsim_traces.formats.text.otel import OpenTelemetry
from kvsim_traces.formats.text.sglang import SglangLog
from kvsim_traces.formats.text.sharegpt import ShareGpt
from kvsim_traces.reading.format import AnyFormat

TEXT_FORMATS: dict[str, type[AnyFormat]] = {
    "sharegpt": ShareGpt,
    "sglang-log": SglangLog,
    "dynamo-payloads": DynamoPayloads,
    "otel": OpenTelemetry,
    "litellm": LiteLlm,
    "langfuse": Langfuse,
    "aiperf": AiPerf,
    "chat": Chat,
}
