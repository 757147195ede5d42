"""The facts of libraries too large to read on every machine: torch's, Triton's and NVIDIA's.

matrices/fingerprints.xz is a line of JSON and then every symbol's name, sorted. A library's symbols
are runs of bytes in that list, since neighbouring releases share most of them. A library is known
by its name, size and checksum in a wheel's directory, so no other build is mistaken for it.
scripts/fingerprints.py writes the file.
"""

from __future__ import annotations

import json
import lzma
import posixpath
import threading
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from envsmith.analysis.binary.library import Library
from envsmith.util.bundled import bundled
from envsmith.util.files import CHUNK_SIZE

FINGERPRINTS = bundled("matrices") / "fingerprints.xz"
_UNPACKING = threading.Lock()


class Fingerprints:
    """The unpacked file, which has one row for each library."""

    def __init__(self, data: bytearray) -> None:
        end = data.index(b"\n")
        document = json.loads(data[:end])
        self.rows: list[dict[str, Any]] = document["libraries"]
        self._system: str = document["system"]
        self._data, self._start = data, end + 1
        self._names = memoryview(data)[end + 1 :]
        self._by_checksum = {
            (posixpath.basename(row["path"]), checksum): row
            for row in self.rows
            for checksum in row["checksums"]
        }

    def knows(self, path: str, checksum: str) -> bool:
        return (posixpath.basename(path), checksum) in self._by_checksum

    def library(self, path: str, checksum: str) -> Library | None:
        row = self._by_checksum.get((posixpath.basename(path), checksum))
        return self.library_of(row) if row else None

    @cached_property
    def system_symbols(self) -> frozenset[str]:
        """What the C and C++ runtimes export."""
        return frozenset(self._symbols(self._system))

    def torch_releases_exporting(self, symbols: Iterable[str], machine: str) -> list[str]:
        wanted = {self._offset_of(symbol) for symbol in symbols}
        missing: dict[str, set[int]] = {}
        for row in self.rows:
            if row["package"] == "torch" and row["machine"] == machine:
                left = missing.setdefault(row["version"], set(wanted))
                # Gaps and runs alternate, so an offset is in a run after an odd number of ends.
                ends = list(accumulate(map(int, row["exports"].split()))) if left else []
                left -= {offset for offset in left if bisect_right(ends, offset) % 2}
        return [version for version, left in missing.items() if not left]

    def _offset_of(self, symbol: str) -> int:
        """Where its name starts in the list, or -1."""
        found = self._data.find(f"\n{symbol}\n".encode(), self._start - 1)
        return -1 if found < 0 else found + 1 - self._start

    def _lines(self, runs: str) -> str:
        """`runs` alternates the number of bytes to skip and the number to take."""
        slices, position = [], 0
        lengths = map(int, runs.split())
        for gap, length in zip(lengths, lengths, strict=True):
            position += gap + length
            slices.append(self._names[position - length : position])
        return b"".join(slices)[:-1].decode("latin-1")

    def _symbols(self, runs: str) -> list[str]:
        return self._lines(runs).split("\n") if runs else []

    def library_of(self, row: Mapping[str, Any]) -> Library:
        return Library(
            machine=row["machine"],
            soname=row["soname"],
            needs=tuple(row["needs"]),
            rpath=tuple(row["rpath"]),
            runpath=tuple(row["runpath"]),
            imports={file: tuple(self._symbols(runs)) for file, runs in row["imports"].items()},
            versions_needed={file: tuple(names) for file, names in row["versions_needed"].items()},
            versions_defined=tuple(row["versions_defined"]),
            export_lines=self._lines(row["exports"]),
            fatbins={tuple(images.split()): count for images, count in row["fatbins"].items()},
        )


def shipped_fingerprints() -> Fingerprints:
    with _UNPACKING:
        return read_fingerprints(FINGERPRINTS)


@cache
def read_fingerprints(path: Path) -> Fingerprints:
    data = bytearray()  # Grown in place; joining the pieces would hold them twice.
    with lzma.open(path) as stream:
        while piece := stream.read(CHUNK_SIZE):
            data += piece
    return Fingerprints(data)
