"""Random access to bytes that may be damaged, in memory or on disk."""

from __future__ import annotations

import io
import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envsmith.util.files import CHUNK_SIZE


class DamagedError(ValueError):
    """The bytes are not what their format says. The message completes "cannot read FILE: "."""


class OversizedError(DamagedError):
    """The file may be intact, but reading it would take too much time or memory."""


class ByteSource(Protocol):
    """Bytes of a known size that can be read at any offset."""

    @property
    def size(self) -> int: ...

    def read(self, offset: int, length: int) -> bytes:
        """Return exactly these bytes, or raise DamagedError."""


def require_within(source: ByteSource, offset: int, length: int) -> None:
    if offset < 0 or length < 0 or offset + length > source.size:
        raise DamagedError("it is truncated, or points beyond its own end")


def pieces(source: ByteSource, offset: int, length: int, each: int = CHUNK_SIZE) -> Iterator[bytes]:
    require_within(source, offset, length)
    for start in range(offset, offset + length, each):
        yield source.read(start, min(each, offset + length - start))


@dataclass(frozen=True)
class MemoryBytes:
    """Bytes in memory."""

    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, length: int) -> bytes:
        require_within(self, offset, length)
        return self.data[offset : offset + length]


class FileBytes:
    """A file on disk. It is not mapped, so a large one costs no memory."""

    def __init__(self, file: Path | int) -> None:
        # A descriptor stays its owner's to close.
        self._file = io.FileIO(file, closefd=isinstance(file, Path))
        weakref.finalize(self, self._file.close)
        self._guard = threading.Lock()
        self.size = os.fstat(self._file.fileno()).st_size

    def stream(self, offset: int, length: int) -> Iterator[bytes]:
        return pieces(self, offset, length)

    def read(self, offset: int, length: int) -> bytes:
        require_within(self, offset, length)
        with self._guard:  # Windows has no pread.
            self._file.seek(offset)
            data = self._file.read(length)
        if len(data) != length:
            raise DamagedError("it shrank while it was being read")
        return data
