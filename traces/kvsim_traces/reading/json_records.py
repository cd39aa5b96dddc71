"""The records of a JSON file, with their line numbers: JSON lines, an array, or indented objects."""

import io
import json
from collections.abc import Callable, Iterator

from kvsim_base.json_files import TOO_DEEP, is_too_deep, json_values, why_invalid
from kvsim_base.sources import Source
from kvsim_traces.reading.decoders import REFUSALS, Decode
from kvsim_traces.reading.rows import BadRow


def json_records(
    source: Source, head: bytes, chunks: Iterator[bytes], decoder_for: Callable[[bytes], Decode]
) -> Iterator[tuple[int, object]]:
    """Yields plain JSON values, BadRows, and whatever the decoder that is chosen by the first line makes of a line."""
    first_line = io.BytesIO(head).readline().strip()
    if first_line.startswith(b"[") or first_line.endswith((b"{", b"[", b",")):
        return ((line, _shallow(value)) for line, value in json_values(source))
    return _lines(chunks, decoder_for(first_line))


def _lines(chunks: Iterator[bytes], decode: Decode) -> Iterator[tuple[int, object]]:
    number = 0
    for chunk in chunks:
        if chunk.isspace():
            number += chunk.count(b"\n")
            continue
        for line in io.BytesIO(chunk):
            number += 1
            try:
                record = decode(line)
            except REFUSALS:
                if not line.strip(b" \t\r\n\x1a"):
                    continue
                record = _parse(line.removesuffix(b"\n"))
            yield number, record


def _parse(line: bytes) -> object:
    """Parses with the standard library, which takes NaN and so lets the message name the field."""
    try:
        return _shallow(json.loads(line.decode("utf-8-sig")))
    except UnicodeDecodeError:
        return BadRow("not UTF-8 text")
    except RecursionError:
        return BadRow(TOO_DEEP)
    except ValueError as error:
        cut = line.lstrip().startswith(b"{") and not line.rstrip().endswith(b"}")
        return BadRow("not valid JSON: the line is cut short" if cut else why_invalid(error))


def _shallow(value: object) -> object:
    return BadRow(TOO_DEEP) if is_too_deep(value) else value
