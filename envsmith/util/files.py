"""Read the user's text files, write files atomically, and stream bytes."""

from __future__ import annotations

import io
import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from envsmith.errors import UsageError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# Latin-1 takes the five bytes that cp1252 lacks, so there is always a match.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_LARGEST_TEXT = 16 << 20
# Python refuses to convert a number this long, so any parser would crash on it.
_HUGE_NUMBER = re.compile(r"(?<![0-9])[0-9]{4300}")
CHUNK_SIZE = 1 << 20
_LARGE_PIECE = 128 << 10


def nested_too_deeply(path: Path) -> UsageError:
    message = f"{path} is nested too deeply to read"
    return UsageError.because("bad-input", message, "Check that it is the right file.")


def decoded(data: bytes) -> CharsetMatch:
    """Decode a user's bytes: by their byte order mark, else as UTF-8, else as cp1252."""
    from charset_normalizer import from_bytes  # Slow to import.

    # With no sample it cannot go by how the text looks, and take valid UTF-8 for something else.
    return from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )[0]


def read_text(path: Path) -> str:
    """Read a file in any encoding and line ending that an editor or PowerShell writes."""
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST_TEXT + 1)
    except OSError as error:
        raise UsageError.because(
            "bad-input", f"cannot read {path}: {error.strerror}", "Check the path."
        ) from error
    if len(data) > _LARGEST_TEXT:
        message = f"{path} is larger than {_LARGEST_TEXT >> 20} MB"
        raise UsageError.because("bad-input", message, "Check that it is the right file.")
    text = str(decoded(data))
    if number := _HUGE_NUMBER.search(text):
        line = text.count("\n", 0, number.start()) + 1
        message = f"{path}, line {line}: a number has thousands of digits"
        raise UsageError.because("bad-input", message, "Correct that line.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_edited(path: Path) -> str:
    """Read a file that people type and paste into, and drop its invisible characters."""
    text = read_text(path)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        message = f"{path}, line {line}: there are zero bytes, as in UTF-16 with no byte order mark"
        raise UsageError.because("bad-input", message, "Save the whole file as UTF-8.")
    return re.sub("[\u200b\ufeff]", "", text.replace("\N{NO-BREAK SPACE}", " "))


@contextmanager
def atomic_file(path: Path, *, fsync: bool = True) -> Iterator[BinaryIO]:
    """Write a file that appears at `path` whole, or not at all."""
    path = Path(os.path.realpath(path))  # Write through a link; do not replace it.
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with draft.open("wb") as stream:
            yield stream
            if fsync:
                stream.flush()
                os.fsync(stream.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # A pipe or /dev/stdout must not be replaced.
        with suppress(BrokenPipeError):  # Its reader has closed it.
            path.write_text(text, encoding="utf-8")
        return
    with atomic_file(path) as stream:
        stream.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def refuse_foreign(path: Path, is_ours: Callable[[str], bool], *, force: bool) -> None:
    """Stop before any work is done if writing `path` would destroy someone else's file."""
    if path.is_dir():
        raise UsageError.because("bad-input", f"{path} is a folder", "Give the name of a file.")
    if force or not path.is_file():
        return
    text = read_text(path)
    if text.strip() and not is_ours(text):
        raise UsageError.because("would-overwrite", f"{path} exists, and envsmith did not write it")


def is_occupied(path: Path) -> bool:
    """Whether there is anything at `path` but an empty folder."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def read_chunks(stream: BinaryIO, length: int | None = None) -> Iterator[bytes]:
    """Yield the rest of a stream, or its next `length` bytes."""
    while length is None or length > 0:
        chunk = stream.read(CHUNK_SIZE if length is None else min(CHUNK_SIZE, length))
        if not chunk:
            return
        if length is not None:
            length -= len(chunk)
        yield chunk


def in_large_pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Join small chunks, since each costs a system call to send."""
    pending = bytearray()
    for chunk in chunks:
        if len(chunk) < _LARGE_PIECE:
            pending += chunk
        if pending and max(len(pending), len(chunk)) >= _LARGE_PIECE:
            yield bytes(pending)
            pending.clear()
        if len(chunk) >= _LARGE_PIECE:
            yield chunk
    if pending:
        yield bytes(pending)


def stream_of(chunks: Iterable[bytes]) -> BinaryIO:
    return cast(BinaryIO, io.BufferedReader(_Chunks(chunks), CHUNK_SIZE))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = iter(chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        length = min(len(buffer), len(self._rest))
        buffer[:length], self._rest = self._rest[:length], self._rest[length:]
        return length
