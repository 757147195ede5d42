"""The GPU code in a library's .nv_fatbin section, and which GPUs can run it."""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from envsmith.model.target import Release
from envsmith.util.byte_source import ByteSource, DamagedError

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<IHHQ")
_ENTRY = struct.Struct("<HHIQ8xHHI8xQ")
_KINDS = {1: "compute", 2: "sm"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_MOST_HEADERS = 1_000_000
_NAME = re.compile(r"(sm|compute)_(\d+)([af]?)(?:@(\d+)\.(\d+))?")


@dataclass(frozen=True, order=True)
class KernelImage:
    """One source file, compiled for one architecture: machine code (SASS), or PTX."""

    architecture: int
    # `a` code runs on that GPU alone, and `f` code on its family.
    suffix: str
    # The version of the PTX language, which the driver must know. None for machine code.
    ptx: Release | None

    @classmethod
    def parse(cls, text: str) -> KernelImage:
        match = _NAME.fullmatch(text)
        assert match, text
        ptx = Release(int(match[4]), int(match[5])) if match[1] == "compute" else None
        return cls(int(match[2]), match[3], ptx)

    @property
    def name(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.architecture}{self.suffix}"

    def runs_on(self, capability: Release) -> bool:
        built = Release(*divmod(self.architecture, 10))
        if self.suffix == "a":
            return built == capability
        if self.ptx and not self.suffix:
            return built <= capability
        return built.major == capability.major and built <= capability


@dataclass(frozen=True)
class Coverage:
    """How many of a library's fatbins one GPU can run."""

    native: int
    through_ptx: int
    total: int
    # The newest PTX that the driver would have to compile.
    ptx: Release | None

    @property
    def runnable(self) -> int:
        return self.native + self.through_ptx


@dataclass(frozen=True)
class GpuCode:
    """The GPU code of a library. A fatbin holds the images of one source file."""

    # For each combination of images, as text, the number of fatbins that hold exactly it.
    fatbins: Mapping[tuple[str, ...], int]

    def names(self, kind: Literal["sass", "ptx"]) -> list[str]:
        images = {KernelImage.parse(text) for fatbin in self.fatbins for text in fatbin}
        chosen = sorted(image for image in images if bool(image.ptx) == (kind == "ptx"))
        return list(dict.fromkeys(image.name for image in chosen))

    def counts(self) -> dict[str, int]:
        """The number of fatbins that carry each architecture."""
        counts: Counter[str] = Counter()
        for fatbin, count in self.fatbins.items():
            counts.update(dict.fromkeys({KernelImage.parse(text).name for text in fatbin}, count))
        return {name: counts[name] for name in (*self.names("sass"), *self.names("ptx"))}

    def coverage(self, capability: Release) -> Coverage:
        native = through_ptx = 0
        languages = []
        for fatbin, count in self.fatbins.items():
            usable = [
                image for image in map(KernelImage.parse, fatbin) if image.runs_on(capability)
            ]
            if any(image.ptx is None for image in usable):
                native += count
            elif usable:
                through_ptx += count
                languages += [image.ptx for image in usable if image.ptx]
        total = sum(self.fatbins.values())
        return Coverage(native, through_ptx, total, max(languages, default=None))


def read_fatbins(source: ByteSource, start: int, size: int) -> dict[tuple[str, ...], int]:
    """Only the headers are read; no payload is decompressed."""
    fatbins: Counter[tuple[str, ...]] = Counter()
    budget = iter(range(_MOST_HEADERS))
    position, end = start, start + size
    while position + _CONTAINER.size <= end:
        _spend(budget)
        magic, _, header_size, body_size = _CONTAINER.unpack(source.read(position, _CONTAINER.size))
        if magic == 0:  # The linker pads between fatbins.
            padding = source.read(position, min(1 << 12, end - position))
            position += len(padding) - len(padding.lstrip(b"\0"))
            continue
        body = position + header_size
        position = body + body_size
        if magic != _MAGIC or header_size < _CONTAINER.size or position > end:
            raise DamagedError("its GPU code has a broken header")
        if images := tuple(sorted(set(_images(source, body, position, budget)))):
            fatbins[images] += 1
    return dict(fatbins)


def _images(source: ByteSource, position: int, end: int, budget: Iterator[int]) -> Iterator[str]:
    while position + _ENTRY.size <= end:
        _spend(budget)
        kind, _, header_size, payload_size, minor, major, architecture, flags = _ENTRY.unpack(
            source.read(position, _ENTRY.size)
        )
        position += header_size + payload_size
        if header_size < _ENTRY.size or position > end:
            raise DamagedError("its GPU code has a broken entry")
        if kind in _KINDS:
            suffix = next((letter for flag, letter in _SUFFIXES.items() if flags & flag), "")
            language = f"@{major}.{minor}" if _KINDS[kind] == "compute" else ""
            yield f"{_KINDS[kind]}_{architecture}{suffix}{language}"


def _spend(budget: Iterator[int]) -> None:
    if next(budget, None) is None:
        raise DamagedError(f"its GPU code has more than {_MOST_HEADERS} headers")
