"""The one exception that means "mend your input", and helpers that word it."""

import difflib
import importlib.util
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the place, the cause and the mend."""


def unknown(kind: str, name: object, known: Iterable[str], other: str = "") -> InputError:
    """Makes the error for a name that is not in a table. It lists the names that are."""
    names = list(known)
    close = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return InputError(f"unknown {kind} {brief(name)}.{hint} Choose from: {', '.join(names)}{other and f'; or {other}'}")


def brief(value: object, width: int = 60) -> str:
    """Quotes a user's value, and shortens it to fit a message."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def require(package: str, extra: str, purpose: str) -> None:
    """Refuses to go on without an optional dependency."""
    if importlib.util.find_spec(package) is None:
        raise InputError(f'{package} is needed for {purpose}; in the kvsim folder, run: pip install ".[{extra}]"')
