"""Layers written straight from wheels.

A wheel's members are raw deflate streams with known CRCs, and a gzip file may have many members. So
the gzip form of a layer is the wheel's own compressed bytes, with tar headers stored between them.
"""

from __future__ import annotations

import lzma
import posixpath
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from isal import isal_zlib

from envsmith.errors import BrokenError
from envsmith.oci import tar
from envsmith.oci.layers import DAMAGED_STREAM, digest_of, gzip_member, stored_member
from envsmith.util.cache.store import cache_key
from envsmith.util.files import CHUNK_SIZE, read_chunks
from envsmith.util.parallel import once

# Raise this whenever the same inputs would give other bytes: cached digests depend on it.
LAYER_FORMAT = 3
_MOST_OPEN_ARCHIVES = 4
_LOCAL_HEADER = struct.Struct("<26xHH")
# Larger buffers go back to the system when freed, and cost page faults when made again.
_PIECE = 256 << 10
_DAMAGE = (*DAMAGED_STREAM, struct.error, zipfile.BadZipFile, lzma.LZMAError)


@dataclass(frozen=True)
class File:
    """A regular file in a layer, held in memory or still inside a zip."""

    content: bytes | StoredFile
    executable: bool = False

    @property
    def size(self) -> int:
        content = self.content
        return len(content) if isinstance(content, bytes) else content.info.file_size

    def read(self) -> bytes:
        with Archives() as archives:
            return b"".join(self.pieces(archives))

    def pieces(self, archives: Archives) -> Iterable[bytes]:
        if isinstance(self.content, bytes):
            return [self.content]
        return self.content.content(archives.stream_of(self.content))


@dataclass(frozen=True)
class Symlink:
    """A symbolic link in a layer."""

    target: str


@dataclass(frozen=True)
class Folder:
    """A directory in a layer."""

    mode: int = 0o755


# By absolute path. The folders above each entry are implied.
Files = Mapping[str, File | Symlink | Folder]


class SplicedLayer:
    """A layer that is streamed from wheels. Its files are listed only if its bytes are needed."""

    def __init__(
        self, inputs: Callable[[], object], list_files: Callable[[], Files], weight: int = 0
    ) -> None:
        """`weight` is the size of its wheels, where that is known."""
        self.weight = weight
        self._inputs = once(inputs)
        self._files = once(lambda: _in_tar_order(list_files()))

    @classmethod
    def of(cls, files: Files) -> SplicedLayer:
        """Make a layer of entries that are all in memory."""

        def described(entry: File | Symlink | Folder) -> object:
            return (digest_of(entry.read()), entry.executable) if isinstance(entry, File) else entry

        return cls(
            lambda: [(path, described(files[path])) for path in sorted(files)], lambda: files
        )

    @property
    def key(self) -> str:
        return cache_key(LAYER_FORMAT, self._inputs())

    def prepare(self) -> None:
        self._files()

    def tar(self) -> Iterator[bytes]:
        with Archives() as archives:
            for piece in self._pieces():
                if isinstance(piece, bytes):
                    yield piece
                else:
                    yield from piece.content(archives.stream_of(piece))

    def gzip(self) -> Iterator[bytes]:
        with Archives() as archives:
            for piece in self._pieces():
                if isinstance(piece, bytes):
                    yield stored_member(piece)
                elif piece.info.compress_type == zipfile.ZIP_DEFLATED:
                    raw = piece.raw(archives.stream_of(piece))
                    yield from gzip_member(raw, piece.info.CRC, piece.info.file_size)
                else:
                    yield from map(stored_member, piece.content(archives.stream_of(piece)))

    def _pieces(self) -> Iterator[bytes | StoredFile]:
        """Yield the tar stream, as zip members and the runs of our own bytes between them."""
        pending = bytearray()
        for path, entry in self._files().items():
            if isinstance(entry, Folder):
                pending += tar.header(f"{path[1:]}/", tar.FOLDER, entry.mode)
            elif isinstance(entry, Symlink):
                pending += tar.header(path[1:], tar.SYMLINK, 0o777, target=entry.target)
            else:
                mode = 0o755 if entry.executable else 0o644
                pending += tar.header(path[1:], tar.FILE, mode, entry.size)
                if isinstance(entry.content, bytes):
                    pending += entry.content
                elif entry.size:
                    yield bytes(pending)
                    yield entry.content
                    pending.clear()
                pending += tar.padding(entry.size)
            if len(pending) >= CHUNK_SIZE:
                yield bytes(pending)
                pending.clear()
        yield bytes(pending + tar.END_OF_TAR)


def _in_tar_order(files: Files) -> Files:
    entries = dict(files)
    for path in files:
        folder = posixpath.dirname(path)
        while folder != "/" and folder not in entries:
            entries[folder], folder = Folder(), posixpath.dirname(folder)
        if not isinstance(entries.get(folder, Folder()), Folder):
            message = f"the wheels make {folder} both a file and the folder of {path}"
            raise BrokenError.because("bad-wheel", message)
    return {path: entries[path] for path in sorted(entries, key=lambda path: path.split("/"))}


class Archives(ExitStack):
    """Keeps the last few zips open, for reading their members."""

    def __init__(self) -> None:
        super().__init__()
        self._streams: dict[Path, BinaryIO] = {}

    def stream_of(self, member: StoredFile) -> BinaryIO:
        if member.archive not in self._streams:
            if len(self._streams) == _MOST_OPEN_ARCHIVES:
                self.close()
                self._streams.clear()
            self._streams[member.archive] = self.enter_context(member.archive.open("rb"))
        return self._streams[member.archive]


@dataclass(frozen=True)
class StoredFile:
    """A file inside a zip archive, which can be read compressed (`raw`) or unpacked."""

    archive: Path
    info: zipfile.ZipInfo

    def raw(self, stream: BinaryIO) -> Iterator[bytes]:
        stream.seek(self.info.header_offset)
        stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), 1)
        return read_chunks(stream, self.info.compress_size)

    def content(self, stream: BinaryIO) -> Iterator[bytes]:
        crc = size = 0
        try:
            for chunk in self._unpacked(stream):
                crc, size = isal_zlib.crc32(chunk, crc), size + len(chunk)
                if size > self.info.file_size:
                    break
                yield chunk
        except _DAMAGE:
            size = -1
        except OSError as error:
            if error.errno:  # bz2 reports damage as an OSError without one.
                raise
            size = -1
        if (crc, size) != (self.info.CRC, self.info.file_size):
            message = f"{self.info.filename} in {self.archive.name} does not match its checksum"
            raise BrokenError.because("bad-wheel", message)

    def _unpacked(self, stream: BinaryIO) -> Iterator[bytes]:
        if self.info.compress_type == zipfile.ZIP_STORED:
            yield from self.raw(stream)
        elif self.info.compress_type == zipfile.ZIP_DEFLATED:
            yield from _inflate(self.raw(stream))
        else:
            with zipfile.ZipFile(stream) as archive, archive.open(self.info) as unpacked:
                yield from read_chunks(cast(BinaryIO, unpacked))


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(-15)
    for chunk in chunks:
        if inflater.eof:
            raise EOFError
        while not inflater.eof:
            piece = inflater.decompress(chunk, _PIECE)
            yield piece
            chunk = inflater.unconsumed_tail
            if not chunk and len(piece) < _PIECE:
                break
    # Unzip would not mind, but a gzip reader wants the trailer right where the stream ends.
    if not inflater.eof or inflater.unused_data:
        raise EOFError
