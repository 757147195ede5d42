"""Layers written straight from wheels.

A wheel's members are raw deflate streams with known CRCs, and a gzip file may have many members. So
the gzip form of a layer is the wheel's own compressed bytes, with tar headers stored between them.
"""

from __future__ import annotations

import posixpath
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from envsmith.build.image.zip_members import StoredFile
from envsmith.errors import BrokenError
from envsmith.oci import tar
from envsmith.oci.layers import gzip_member, stored_member
from envsmith.util.cache.store import cache_key
from envsmith.util.files import CHUNK_SIZE
from envsmith.util.parallel import once

# Raise this whenever the same inputs would give other bytes: cached digests depend on it.
LAYER_FORMAT = 3
_MOST_OPEN_ARCHIVES = 4


@dataclass(frozen=True)
class File:
    content: bytes | StoredFile
    executable: bool = False

    @property
    def size(self) -> int:
        content = self.content
        return len(content) if isinstance(content, bytes) else content.info.file_size

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        with self.content.archive.open("rb") as stream:
            return b"".join(self.content.content(stream))


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755


# By absolute path. The folders above each entry are implied.
Files = Mapping[str, File | Symlink | Folder]


class SplicedLayer:
    def __init__(self, inputs: Callable[[], object], list_files: Callable[[], Files]) -> None:
        """The files are never listed if the digests are cached and nobody needs the bytes."""
        self._inputs = once(inputs)
        self._files = once(lambda: _in_tar_order(list_files()))

    @classmethod
    def of(cls, files: Files) -> SplicedLayer:
        """A layer of a few entries that are all in memory."""
        return cls(lambda: sorted(map(repr, files.items())), lambda: files)

    @property
    def key(self) -> str:
        return cache_key(LAYER_FORMAT, self._inputs())

    def prepare(self) -> None:
        self._files()

    def tar(self) -> Iterator[bytes]:
        with _Archives() as archives:
            for piece in self._pieces():
                if isinstance(piece, bytes):
                    yield piece
                else:
                    yield from piece.content(archives.stream_of(piece))

    def gzip(self) -> Iterator[bytes]:
        with _Archives() as archives:
            for piece in self._pieces():
                if isinstance(piece, bytes):
                    yield stored_member(piece)
                elif piece.info.compress_type == zipfile.ZIP_DEFLATED:
                    raw = piece.raw(archives.stream_of(piece))
                    yield from gzip_member(raw, piece.info.CRC, piece.info.file_size)
                else:
                    yield from map(stored_member, piece.content(archives.stream_of(piece)))

    def _pieces(self) -> Iterator[bytes | StoredFile]:
        """The tar stream, as members and the runs of our own bytes between them."""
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


class _Archives(ExitStack):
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
