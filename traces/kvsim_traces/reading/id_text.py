"""A list of ids as text, such as `b"7,8,9,"`. Compiled.

Making an object of each id, and freeing it, would be most of the cost of reading a trace. Text is compared and
counted in bulk, and takes a sixth of the memory. Equal ids have equal text, and each ends in a comma.
"""

from typing import Any, Final

import msgspec

_ONLY_INTEGERS: Final = bytes([byte if byte in b"0123456789-," else 0 for byte in range(256)])


def text_of_json(raw: msgspec.Raw) -> bytes | None:
    """Returns the text of a valid JSON value, or None unless that is a list of plain integers."""
    array = bytes(raw)
    text = array[1:-1].translate(_ONLY_INTEGERS, b" \t\r\n")
    if not array.startswith(b"[") or 0 in text or (ord("-") in text and b"-0" in text):
        return None
    return text + b"," if text else text


def text_of(ids: list[Any] | bytes) -> bytes:
    """Returns the text of any integers and strings."""
    if isinstance(ids, bytes):
        return ids
    ids = spelled_alike(ids)
    if set(map(type, ids)) == {int}:
        return bytes(msgspec.json.encode(ids)[1:-1] + b",")
    return "".join([ascii(id).replace(",", r"\x2c") + "," for id in ids]).encode()


def spelled_alike(ids: list[object]) -> list[object]:
    """Turns the id "7" into the id 7. Any other text, such as "007", stays as it is."""
    if not any(isinstance(id, str) for id in ids):
        return ids
    return [int(id) if isinstance(id, str) and _is_plain_integer(id) else id for id in ids]


def _is_plain_integer(text: str) -> bool:
    return len(text) < 100 and text.removeprefix("-").isdecimal() and str(int(text)) == text
