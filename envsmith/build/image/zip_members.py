"""A file that is still inside its zip archive, read as it is stored or as its content."""

from __future__ import annotations

import lzma
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from isal import isal_zlib

from envsmith.errors import BrokenError
from envsmith.oci.layers import DAMAGED_STREAM
from envsmith.util.files import read_chunks

_LOCAL_HEADER = struct.Struct("<26xHH")
# Larger buffers go back to the system when freed, and cost page faults when made again.
_PIECE = 256 << 10
_DAMAGE = (*DAMAGED_STREAM, struct.error, zipfile.BadZipFile, lzma.LZMAError)


@dataclass(frozen=True)
class StoredFile:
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
