"""Layers written straight from wheels.

A wheel's members are raw deflate streams with known CRCs, and a gzip file may have many members. So
the gzip form of a layer is the wheel's own compressed bytes, with tar headers stored between them.
"""

from __future__ import annotations

import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from isal import isal_zlib

from envsmith.errors import BrokenError
from envsmith.files import CHUNK_SIZE, read_chunks
from envsmith.oci.image import END_OF_TAR, tar_padding
from envsmith.oci.layers import gzip_member, stored_member

# The start of 2000. Zip tools refuse files dated before 1980.
_TIMESTAMP = 946684800
_LOCAL_HEADER = struct.Struct("<26xHH")


@dataclass(frozen=True)
class Member:
    """A file that is still inside its wheel."""

    wheel: Path
    info: zipfile.ZipInfo

    def raw(self, stream: BinaryIO) -> Iterator[bytes]:
        stream.seek(self.info.header_offset)
        stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), 1)
        return read_chunks(stream, self.info.compress_size)

    def content(self, stream: BinaryIO) -> Iterator[bytes]:
        crc = size = 0
        try:
            is_stored = self.info.compress_type == zipfile.ZIP_STORED
            for chunk in self.raw(stream) if is_stored else _inflate(self.raw(stream)):
                crc, size = isal_zlib.crc32(chunk, crc), size + len(chunk)
                if size > self.info.file_size:
                    break
                yield chunk
        except (isal_zlib.error, struct.error):  # type: ignore[misc]
            size = -1
        if (crc, size) != (self.info.CRC, self.info.file_size):
            message = f"{self.info.filename} in {self.wheel.name} does not match its checksum"
            raise BrokenError.because("bad-wheel", message)


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(-15)
    for chunk in chunks:
        while chunk and not inflater.eof:
            yield inflater.decompress(chunk, CHUNK_SIZE)
            chunk = inflater.unconsumed_tail
    yield inflater.flush()


@dataclass(frozen=True)
class File:
    content: bytes | Member
    executable: bool = False


@dataclass(frozen=True)
class Symlink:
    target: str


Files = Mapping[PurePosixPath, File | Symlink]


@dataclass(frozen=True)
class SplicedLayer:
    key: str
    # Not called for a layer whose digests are cached and whose bytes nobody needs.
    list_files: Callable[[], Files]

    def tar(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            opened = _opener(stack)
            for piece in self._pieces():
                if isinstance(piece, bytes):
                    yield piece
                else:
                    yield from piece.content(opened(piece.wheel))

    def gzip(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            opened = _opener(stack)
            for piece in self._pieces():
                if isinstance(piece, bytes):
                    yield stored_member(piece)
                elif piece.info.compress_type == zipfile.ZIP_STORED:
                    yield from map(stored_member, piece.raw(opened(piece.wheel)))
                else:
                    raw = piece.raw(opened(piece.wheel))
                    yield from gzip_member(raw, piece.info.CRC, piece.info.file_size)

    def _pieces(self) -> Iterator[bytes | Member]:
        """The tar stream, as wheel members and the runs of our own bytes between them."""
        files = self.list_files()
        folders = {folder for path in files for folder in path.parents if folder.name}
        pending = bytearray()
        for path in sorted(folders | files.keys(), key=lambda path: path.parts):
            entry = files.get(path)
            header = _header(path, entry)
            pending += header.tobuf(tarfile.PAX_FORMAT, "utf-8")
            if isinstance(entry, File) and isinstance(entry.content, Member):
                yield bytes(pending)
                yield entry.content
                pending.clear()
            elif isinstance(entry, File) and isinstance(entry.content, bytes):
                pending += entry.content
            pending += tar_padding(header.size)
        yield bytes(pending + END_OF_TAR)


def _opener(stack: ExitStack) -> Callable[[Path], BinaryIO]:
    return cache(lambda wheel: stack.enter_context(wheel.open("rb")))


def _header(path: PurePosixPath, entry: File | Symlink | None) -> tarfile.TarInfo:
    header = tarfile.TarInfo(str(path).lstrip("/"))
    header.mtime, header.mode = _TIMESTAMP, 0o755
    if entry is None:
        header.type = tarfile.DIRTYPE
    elif isinstance(entry, Symlink):
        header.type, header.linkname = tarfile.SYMTYPE, entry.target
    else:
        content = entry.content
        header.size = len(content) if isinstance(content, bytes) else content.info.file_size
        header.mode = 0o755 if entry.executable else 0o644
    return header
