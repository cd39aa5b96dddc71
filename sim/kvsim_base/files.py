"""Writes a file whole or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from kvsim_base.errors import InputError
from kvsim_base.sources import DATA_FILE


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Opens a binary file that takes the place of `path` only if the block ends well."""
    target = check_writable(path)
    try:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        scratch = target.with_name(f".{os.urandom(16).hex()}.part")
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


def append_text(path: str | os.PathLike[str], text: str) -> None:
    """Adds a paragraph to a file that other programs write to as well."""
    try:
        with check_writable(path).open("ab") as file:
            separator = "\n\n" if os.fstat(file.fileno()).st_size else ""
            file.write((separator + text).encode(errors="replace"))
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error}); choose another place") from None


def check_writable(path: str | os.PathLike[str], others: Iterable[object] = ()) -> Path:
    """Refuses a path that cannot be written, or whose writing would lose one of `others`. Call it before long work."""
    target = Path(path).expanduser()
    if os.path.isdir(target):
        raise InputError(f"{path}: is a folder; name a file")
    if not os.path.isdir(target.parent):
        raise InputError(f"{path}: the folder {target.parent} does not exist; create it first")
    if os.path.exists(target) and not os.path.isfile(target):  # a pipe or a device holds nothing to lose
        return target
    real = Path(os.path.realpath(target))
    for other in map(str, others):
        if same_file(target, other):
            raise InputError(f"{path}: is also an input or another output, which writing would lose; name another file")
        if any(DATA_FILE.search(file.name) and same_file(file.parent, other) for file in (target, real)):
            raise InputError(f"{path}: lies in a folder that is read as the trace; write it elsewhere")
    return target


def check_outputs(outputs: Iterable[str | os.PathLike[str] | None], inputs: Iterable[object]) -> None:
    """Checks that each output that was asked for can be written, and spares the inputs and the other outputs."""
    taken = list(inputs)
    for path in filter(None, outputs):
        taken.append(check_writable(path, taken))


def same_file(a: str | os.PathLike[str], b: str | os.PathLike[str]) -> bool:
    """Says whether two paths lead to one file, through symbolic or hard links. The file need not exist yet."""
    a, b = os.path.expanduser(a), os.path.expanduser(b)
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)


def check_version(name: str, kind: str, found: object, newest: int) -> None:
    """Refuses a stored file that has no format version, or a newer one than this release can read."""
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
