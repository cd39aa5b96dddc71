"""Reads a trace from a file."""

import os
from pathlib import Path

from kvsim_traces.formats import mooncake
from kvsim_traces.options import build
from kvsim_traces.reading.collector import Collector
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.sources import open_source
from kvsim_traces.trace import Trace


def load_trace(path: str | os.PathLike[str], **options: object) -> Trace:
    """Reads a trace. The options are the reading flags of the command line, with underscores."""
    collector = Collector(build(ReadOptions, options))
    mooncake.read(open_source(path), collector)
    return collector.finish(Path(path).name, "mooncake", "ms", 512)
