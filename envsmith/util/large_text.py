"""Stream a large text file as UTF-8, even if it is compressed, or in UTF-16 or UTF-32."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from envsmith.util.files import decoded, stream_of

# What reading a damaged or unfinished archive raises.
DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
_PIECE = 1 << 16
_OPENERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


def peeked(chunks: Iterable[bytes], length: int) -> tuple[bytes, Iterator[bytes]]:
    """Return the first bytes, and an iterator that still has all the chunks."""
    rest, head = iter(chunks), b""
    while len(head) < length and (chunk := next(rest, None)) is not None:
        head += chunk
    return head[:length], chain([head], rest)


def as_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    head, chunks = peeked(_unpacked(chunks), 256)
    # Any other text passes as it is: a stray or cut byte in its head says nothing of the rest.
    if (encoding := decoded(head).encoding) in ("utf_16", "utf_32"):
        yield from map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
    else:
        yield next(chunks).removeprefix(codecs.BOM_UTF8)
        yield from chunks


def _unpacked(chunks: Iterable[bytes]) -> Iterator[bytes]:
    head, chunks = peeked(chunks, 8)
    opener = next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)
    if opener is None:
        yield from chunks
        return
    with opener(stream_of(chunks)) as stream:
        # read1, so that what precedes any damage is handed on first.
        while piece := stream.read1(_PIECE):
            yield piece
