"""Turns files as people save them into lines of UTF-8. They may be plain, gzip or zstd, and UTF-16 or UTF-32."""

import codecs
import gzip
import io
import itertools
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from kvsim_base.errors import InputError
from kvsim_base.limits import MAX_DOCUMENT_BYTES, MAX_EXPANSION, MAX_FILE_BYTES, MAX_LINE_BYTES

_CHUNK_BYTES = 1 << 18
DATA_FILE = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet)(\.\d+)?(\.gz|\.zstd?)?$", re.IGNORECASE)
_IMPOSTORS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the data; fetch that with `git lfs pull`",
    b"<!doctype html": "is an HTML page, perhaps a download's error page; download the raw file",
    b"<html": "is an HTML page, perhaps a download's error page; download the raw file",
    b"<?xml": "is an XML page, perhaps a download's error page; download the raw file",
    b"pk\x03\x04": "is a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"bzh9": "is compressed with bzip2; unpack it, or use gzip or zstd",
    b"\xfd7zxz": "is compressed with xz; unpack it, or use gzip or zstd",
}


@dataclass(frozen=True)
class Source:
    """One input, which can be read more than once."""

    name: str
    path: Path | None = None
    data: bytes = b""  # of a pipe
    frame: Any = None  # a pandas DataFrame in place of a file

    @property
    def is_parquet(self) -> bool:
        try:
            with self.open() as file:
                return file.read(4) == b"PAR1"
        except OSError:
            return False  # reading it will name the cause

    def open(self) -> IO[bytes]:
        return self.path.open("rb") if self.path else io.BytesIO(self.data)

    def chunks(self) -> Iterator[bytes]:
        """Yields whole lines of UTF-8, many at a time."""
        pending: list[bytes] = []
        for index, chunk in enumerate(self._utf8()):
            end = chunk.rfind(b"\n") + 1
            if end:
                yield b"".join([*pending, memoryview(chunk)[:end]])
                pending.clear()
            pending.append(chunk[end:])
            if len(pending) * _CHUNK_BYTES > MAX_LINE_BYTES and sum(map(len, pending)) > MAX_LINE_BYTES:
                line = 1 + sum(chunk.count(b"\n") for chunk in itertools.islice(self._utf8(), index + 1))
                raise self.error(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB; split it", line)
        if rest := b"".join(pending):
            yield rest

    def text(self) -> str:
        """Returns the whole file as text."""
        data = bytearray()
        for chunk in self.chunks():
            data += chunk
            if len(data) > MAX_DOCUMENT_BYTES:
                raise self.error(f"is larger than {MAX_DOCUMENT_BYTES >> 30} GiB; split it, or write JSON lines")
        return as_text(data)

    def head(self) -> bytes:
        """Returns the first lines that are not blank, and refuses a file that is plainly something else."""
        return self.peek()[0]

    def peek(self) -> tuple[bytes, Iterator[bytes]]:
        """Returns the `head` and all `chunks`. It reads the first only once, as that may be the whole file."""
        chunks = self.chunks()
        blanks, first = next(((n, chunk) for n, chunk in enumerate(chunks) if not chunk.isspace()), (0, b""))
        head = first.lstrip()
        if not head:
            raise self.error("is empty; check the step that wrote it")
        for start, cause in _IMPOSTORS.items():
            if head[:32].lower().startswith(start):
                raise self.error(cause)
        if b"\0" in head[:4096]:
            raise self.error("is not a text file; unpack it, or export it as JSON lines or CSV")
        return head, self.chunks() if blanks else itertools.chain([first], chunks)

    def error(self, cause: str, line: int | None = None) -> InputError:
        """Returns the error for a fault of this source, with its name and the line in front of the cause."""
        unit = "line" if self.frame is None else "row"
        return InputError(f"{self.name}, {unit} {line}: {cause}" if line else f"{self.name}: {cause}")

    def _utf8(self) -> Iterator[bytes]:
        decoder = None
        for index, chunk in enumerate(self._decompressed()):
            if index == 0:
                chunk = chunk.removeprefix(codecs.BOM_UTF8)
                if not (encoding := json.detect_encoding(chunk)).startswith("utf-8"):
                    decoder = codecs.getincrementaldecoder(encoding)()
            if decoder:
                try:
                    chunk = decoder.decode(chunk).encode()
                except UnicodeError:
                    raise self.error("is not a text file, or is damaged UTF-16 or UTF-32; save it as UTF-8") from None
            if index == 0:
                old_mac_endings = b"\n" not in chunk
            yield chunk.replace(b"\r", b"\n") if old_mac_endings and b"\r" in chunk and b"\r\n" not in chunk else chunk

    def _decompressed(self) -> Iterator[bytes]:
        try:
            with self.open() as file:
                stream = _decompressor(file)
                size = 0
                while chunk := stream.read(_CHUNK_BYTES):
                    size += len(chunk)
                    if size > MAX_FILE_BYTES or size > max(MAX_LINE_BYTES, MAX_EXPANSION * file.tell()):
                        limit = f"{MAX_FILE_BYTES >> 30} GiB, or {MAX_EXPANSION} times its own size"
                        raise self.error(f"unpacks to more than the limit of {limit}; unpack and split it")
                    yield chunk
        except PermissionError:
            raise self.error("may not be read; check its permissions") from None
        except (EOFError, OSError, zlib.error) as error:
            raise self.error(f"is cut short or damaged ({error}); copy or download it again") from None


def as_text(data: bytes | bytearray) -> str:
    """Decodes UTF-8. A byte that is not UTF-8 has its meaning in Windows-1252, which spreadsheets write."""
    return data.decode(errors="kvsim-cp1252")


def _in_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


# A detector such as charset_normalizer will not do: on short files it takes Western text for other alphabets.
codecs.register_error("kvsim-cp1252", _in_cp1252)


def open_source(path: str | os.PathLike[str]) -> Source:
    """Opens a file, a pipe, or standard input for `-`."""
    if str(path) == "-":
        return _from_pipe("standard input", sys.stdin.buffer)
    file = Path(path).expanduser()
    if not os.path.exists(file):
        folder = file.parent
        nearby = sorted(entry for entry in os.listdir(folder) if entry[0] != ".") if os.path.isdir(folder) else []
        hint = f"{folder} holds: {first_names(nearby, 12)}" if nearby else "check the path"
        raise InputError(f"{path}: no such file; {hint}")
    if file.is_dir():
        raise InputError(f"{path}: is a folder; name a file in it")
    if file.is_file():
        return Source(str(path), file)
    try:
        with file.open("rb") as pipe:
            return _from_pipe(str(path), pipe)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); name a file") from None


def open_sources(path: str | os.PathLike[str], notes: list[str]) -> list[Source]:
    """Opens one source, or the data files of a folder in the order of their names."""
    folder = Path(path).expanduser()
    if not os.path.isdir(folder):
        return [open_source(path)]
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise InputError(f"{path}: cannot be listed ({error.strerror}); check its permissions") from None
    data = [name for name in names if DATA_FILE.search(name) and not (folder / name).is_dir()]
    if not data:
        raise InputError(f"{path}: holds no .jsonl, .json, .csv, .tsv or .parquet file; name the files themselves")
    if others := [name for name in names if name not in data]:
        notes.append(f"Not read in {path}, as they are no data files: {first_names(others, 5)}.")
    return [open_source(os.path.join(path, name)) for name in data]


def _from_pipe(name: str, pipe: IO[bytes]) -> Source:
    data = bytearray()
    while chunk := pipe.read(_CHUNK_BYTES):
        data += chunk
        if len(data) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{name}: is larger than the limit of {MAX_DOCUMENT_BYTES >> 30} GiB; pass a file")
    return Source(name, data=bytes(data))


def _decompressor(file: IO[bytes]) -> IO[bytes]:
    magic = file.read(4)
    file.seek(0)
    if magic[:2] == b"\x1f\x8b":
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":  # a frame, or pzstd's index before one
        import pyarrow

        return cast(IO[bytes], pyarrow.CompressedInputStream(file, "zstd"))
    return file


def first_names(names: list[str], most: int) -> str:
    return ", ".join(names if len(names) <= most else [*names[:most], "..."])
