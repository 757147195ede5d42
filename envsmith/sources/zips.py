"""A zip file's directory and members, read through as few bytes as possible."""

from __future__ import annotations

import io
import itertools
import struct
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

from isal import isal_zlib

from envsmith.sources.ranged import RemoteFile
from envsmith.util.byte_source import DamagedError, FileBytes
from envsmith.util.files import CHUNK_SIZE

# torch's is 1.2 MB, and the largest on PyPI about 6 MB.
_LARGEST_DIRECTORY = 24 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")
# Libraries shrink to about a third. Deflate can reach a thousandth, and only a bomb does.
_HIGHEST_RATIO = 200
_ALWAYS_PLAUSIBLE = 64 << 20
_LARGEST_UNPACKED = 32 << 30

ZipSource = FileBytes | RemoteFile


class Member(NamedTuple):
    """Where one file lies in a zip, with its sizes and checksum."""

    offset: int
    stored_size: int
    size: int
    crc: int
    method: int

    def require_plausible(self, limit: int) -> None:
        if self.size > limit:
            raise DamagedError(f"it is larger than {limit >> 20} MB")
        if self.size > max(_ALWAYS_PLAUSIBLE, self.stored_size * _HIGHEST_RATIO):
            raise DamagedError(f"it unpacks to more than {_HIGHEST_RATIO} times its size")


class _AsFile(io.RawIOBase):
    def __init__(self, source: ZipSource) -> None:
        self._source, self._position = source, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._source.size}
        position = offset + origins[whence]
        if position < 0:
            raise OSError("before the start")  # zipfile probes for optional records this way.
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._source.size - self._position)
        length = left if size < 0 else min(size, left)
        if length > _LARGEST_DIRECTORY:
            raise DamagedError(f"its list of files is larger than {_LARGEST_DIRECTORY >> 20} MB")
        data = self._source.read(self._position, length) if length else b""
        self._position += length
        return data


def read_directory(source: ZipSource) -> dict[str, Member]:
    try:
        with zipfile.ZipFile(_AsFile(source)) as archive:
            entries = archive.infolist()
    except DamagedError:
        raise
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        raise DamagedError("it is truncated, or is not a zip file") from error
    return {
        e.filename: Member(e.header_offset, e.compress_size, e.file_size, e.CRC, e.compress_type)
        for e in entries
        if e.filename and not e.filename.endswith("/")
    }


def require_no_bomb(source: ZipSource) -> None:
    """Refuse a zip bomb before another program unpacks it."""
    size = sum(member.size for member in read_directory(source).values())
    Member(0, source.size, size, 0, 0).require_plausible(_LARGEST_UNPACKED)


def member_pieces(source: ZipSource, member: Member, limit: int) -> Iterator[bytes]:
    """Stream a member's content. Its checksum is verified after the last piece."""
    member.require_plausible(limit)
    if member.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DamagedError("it is compressed with a method other than deflate")
    magic, *lengths = _LOCAL_HEADER.unpack(source.read(member.offset, _LOCAL_HEADER.size))
    if magic != b"PK\3\4":
        raise DamagedError("its header is broken")
    stored = source.stream(member.offset + _LOCAL_HEADER.size + sum(lengths), member.stored_size)
    crc = size = 0
    for piece in _inflated(stored) if member.method == zipfile.ZIP_DEFLATED else stored:
        crc, size = isal_zlib.crc32(piece, crc), size + len(piece)
        if size > member.size:
            break
        yield piece
    if (crc, size) != (member.crc, member.size):
        raise DamagedError("its content does not match its checksum")


def _inflated(stored: Iterator[bytes]) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    try:
        for data in itertools.chain(stored, [b""]):
            while not inflater.eof and (piece := inflater.decompress(data, CHUNK_SIZE)):
                yield piece
                data = inflater.unconsumed_tail
    except isal_zlib.error as error:  # type: ignore[misc]
        raise DamagedError("its compressed data is broken") from error
