"""The formats whose prompts are text."""

from kvsim_traces.formats.text.chat import Chat
from kvsim_traces.formats.text.sharegpt import ShareGpt
from kvsim_traces.reading.format import AnyFormat

TEXT_FORMATS: dict[str, type[AnyFormat]] = {"sharegpt": ShareGpt, "chat": Chat}
