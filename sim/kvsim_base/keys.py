"""Matches the keys in users' files however they are spelled."""

import functools
import re


@functools.lru_cache(maxsize=4096)
def squash(key: str) -> str:
    """Returns the key in lower case, without spaces or punctuation, so that `Input Length` equals `input_length`."""
    return re.sub(r"[\W_]", "", key).lower()
