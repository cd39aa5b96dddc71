"""Writes a file whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from kvsim_base.errors import InputError
from kvsim_base.sources import DATA_FILE


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only if the block ends well."""
    target = check_writable(path)
    try:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        scratch = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with scratch.open("xb") as file:
                yield file
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error}); choose another place") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


def check_writable(path: str | os.PathLike[str], others: Iterable[object] = ()) -> Path:
    """Call this before long work, so that a mistyped folder costs nothing. It must not replace one of `others`."""
    target = Path(path).expanduser()
    if os.path.isdir(target):
        raise InputError(f"{path}: is a folder; name a file")
    if not os.path.isdir(target.parent):
        raise InputError(f"{path}: the folder {target.parent} does not exist; create it first")
    taken = {os.path.realpath(os.path.expanduser(str(other))) for other in others}
    if os.path.realpath(target) in taken:
        raise InputError(f"{path}: is also an input or another output, which writing it would lose; name another file")
    if os.path.realpath(target.parent) in taken and DATA_FILE.search(target.name):
        raise InputError(f"{path}: lies in a folder that is read as the trace; write it elsewhere")
    return target


def check_version(name: str, kind: str, found: object, newest: int) -> None:
    """Every file that users store carries a format version, so that later releases can tell what they are reading."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{name}: is not a kvsim {kind}, as it has no format version; check the path")
    if found > newest:
        raise InputError(f"{name}: is a {kind} of format {found}, and this kvsim reads up to {newest}; upgrade kvsim")


def cache_folder() -> Path:
    """Returns the folder where kvsim keeps what it can download or compute again."""
    if own := os.environ.get("KVSIM_CACHE"):
        return Path(own).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("kvsim", appauthor=False)
