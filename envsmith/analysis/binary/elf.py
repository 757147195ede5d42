"""Read a 64-bit little-endian shared library as the dynamic loader does.

pyelftools takes fifty times as long over torch's symbols, and LIEF eight times.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from envsmith.analysis.binary.fatbin import read_fatbins
from envsmith.analysis.binary.library import Library
from envsmith.analysis.binary.symbols import is_importable
from envsmith.util.byte_source import (
    ByteSource,
    DamagedError,
    OversizedError,
    pieces,
    require_within,
)

ELF_MAGIC = b"\x7fELF"
_MACHINES = {62: "x86_64", 183: "aarch64"}
_HEADER = struct.Struct("<16xHH12xQQ6xHHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_SECTION = struct.Struct("<II16xQQ24x")
_SYMBOL = struct.Struct("<IBBH16x")
_RELOCATION_SIZE = 24
_PT_LOAD, _PT_DYNAMIC, _SHT_NOBITS = 1, 2, 8
_LOCAL, _WEAK, _WEAK_VERSION = 0, 2, 2
_VISIBLE = (0, 3)  # Default and protected.
# Two to four times what the largest of torch's libraries has.
_MOST_SYMBOLS = 600_000
_MOST_TEXT = 64 << 20
_MOST_ENTRIES = 10_000
_MOST_RELOCATIONS = 20_000_000
_NUMPY_TEST, _NUMPY_2_MODULE = b"module compiled against ABI version", b"numpy._core"


class ForeignFileError(DamagedError):
    """The file may be intact, but is not a shared library for Linux on x86-64 or ARM64."""


class _Tag(IntEnum):
    NEEDED = 1
    PLTRELSZ = 2
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    JMPREL = 23
    RUNPATH = 29
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


def read_library(source: ByteSource) -> Library:
    return _Reader(source).library()


def _at_most(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise OversizedError(f"it has more than {limit} {what}")
    return count


class _Reader:
    def __init__(self, source: ByteSource) -> None:
        self._source = source
        if source.read(0, min(source.size, 4)) != ELF_MAGIC:
            raise ForeignFileError("it is not an ELF file")
        self._header = _HEADER.unpack(source.read(0, _HEADER.size))
        _, machine, segments_at, _, _, segment_count, *_ = self._header
        if source.read(4, 2) != b"\2\1" or machine not in _MACHINES:
            raise ForeignFileError("it is not built for x86-64 or ARM64")
        self._machine = _MACHINES[machine]
        segments = list(self._table(_SEGMENT, segments_at, segment_count))
        self._loads = [segment[1:] for segment in segments if segment[0] == _PT_LOAD]
        for offset, _, size in self._loads:
            # The loader would map this, and die on touching it.
            require_within(source, offset, size)
        dynamic = next((segment for segment in segments if segment[0] == _PT_DYNAMIC), None)
        if dynamic is None:
            raise ForeignFileError("it is not a shared library")
        self._entries = list(self._dynamic_entries(dynamic[1], dynamic[3]))
        self._tags = dict(self._entries)
        if not {_Tag.STRTAB, _Tag.STRSZ, _Tag.SYMTAB} <= self._tags.keys():
            raise DamagedError("it has no symbol table")
        require_within(source, 0, self._tags[_Tag.STRSZ])
        size = _at_most(self._tags[_Tag.STRSZ], _MOST_TEXT, "bytes of names")
        self._strings = source.read(self._offset(self._tags[_Tag.STRTAB]), size).decode("latin-1")
        self._text_left = _MOST_TEXT

    def library(self) -> Library:
        def texts(tag: _Tag) -> tuple[str, ...]:
            return tuple(self._string(value) for entry, value in self._entries if entry == tag)

        def folders(tag: _Tag) -> tuple[str, ...]:
            return tuple(folder for text in texts(tag) for folder in text.split(":") if folder)

        versions_needed, file_of_version = self._versions_needed()
        imports, exports = self._symbols(file_of_version)
        return Library(
            machine=self._machine,
            soname=next(iter(texts(_Tag.SONAME)), None),
            needs=texts(_Tag.NEEDED),
            rpath=folders(_Tag.RPATH),
            runpath=folders(_Tag.RUNPATH),
            imports=imports,
            versions_needed=versions_needed,
            versions_defined=self._versions_defined(),
            export_lines="\n".join(sorted(filter(is_importable, exports))),
            fatbins=read_fatbins(self._source, *self._section(b".nv_fatbin")),
            needs_numpy_1="PyCapsule_GetPointer" in imports.get("", ()) and self._needs_numpy_1(),
        )

    def _table(self, row: struct.Struct, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        return row.iter_unpack(self._source.read(offset, count * row.size))

    def _unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self._source.read(offset, struct.calcsize(layout)))

    def _offset(self, address: int) -> int:
        for offset, start, size in self._loads:
            if start <= address < start + size:
                return int(offset + address - start)
        raise DamagedError("one of its tables lies outside it")

    def _string(self, start: int) -> str:
        end = self._strings.find("\0", start) if start < len(self._strings) else -1
        self._text_left -= end - start
        if end < 0 or self._text_left < 0:
            raise DamagedError("its table of names is broken")
        return self._strings[start:end]

    def _dynamic_entries(self, offset: int, size: int) -> Iterator[tuple[int, int]]:
        for tag, value in self._table(struct.Struct("<QQ"), offset, min(size // 16, _MOST_ENTRIES)):
            if tag == 0:
                return
            yield tag, value
        raise DamagedError("its dynamic section has no end")

    def _relocated_symbols(self) -> set[int]:
        """The loader looks up only these, although the symbol table may list more."""
        indices: set[int] = set()
        for table, size_tag in ((_Tag.RELA, _Tag.RELASZ), (_Tag.JMPREL, _Tag.PLTRELSZ)):
            count = self._tags.get(size_tag, 0) // _RELOCATION_SIZE
            if table in self._tags and _at_most(count, _MOST_RELOCATIONS, "relocations"):
                start, each = self._offset(self._tags[table]), _RELOCATION_SIZE << 15
                for piece in pieces(self._source, start, count * _RELOCATION_SIZE, each):
                    indices.update(memoryview(piece).cast("I")[3::6])
                    _at_most(len(indices), _MOST_SYMBOLS, "symbols")
        return indices - {0}

    def _hashed_symbol_count(self) -> int:
        if _Tag.GNU_HASH not in self._tags:
            has_table = _Tag.HASH in self._tags
            return self._unpack("<4xI", self._offset(self._tags[_Tag.HASH]))[0] if has_table else 0
        start = self._offset(self._tags[_Tag.GNU_HASH])
        bucket_count, first, bloom_words = self._unpack("<III", start)
        buckets = start + 16 + 8 * bloom_words
        size = 4 * _at_most(bucket_count, 4 * _MOST_SYMBOLS, "hash buckets")
        last = max(memoryview(self._source.read(buckets, size)).cast("I"), default=0)
        if last < first or last == 0:
            return 0
        # The lowest bit marks the end of a bucket's chain.
        while not self._unpack("<I", buckets + size + 4 * (last - first))[0] & 1:
            last = _at_most(last + 1, _MOST_SYMBOLS, "symbols")
        return last + 1

    def _symbols(self, file_of: dict[int, str]) -> tuple[dict[str, tuple[str, ...]], set[str]]:
        relocated, hashed = self._relocated_symbols(), self._hashed_symbol_count()
        count = _at_most(max(hashed, max(relocated, default=0) + 1), _MOST_SYMBOLS, "symbols")
        versions = bytes(2 * count)
        if _Tag.VERSYM in self._tags:
            versions = self._source.read(self._offset(self._tags[_Tag.VERSYM]), 2 * count)
        version_of = memoryview(versions).cast("H")
        imports: defaultdict[str, set[str]] = defaultdict(set)
        exports = set()
        rows = self._table(_SYMBOL, self._offset(self._tags[_Tag.SYMTAB]), count)
        for index, (name, info, visibility, section) in enumerate(rows):
            binding = info >> 4
            if section and binding != _LOCAL and visibility & 3 in _VISIBLE:
                exports.add(self._string(name))
            elif not section and index in relocated and binding not in (_LOCAL, _WEAK):
                imports[file_of.get(version_of[index] & 0x7FFF, "")].add(self._string(name))
        return {file: tuple(sorted(names)) for file, names in sorted(imports.items())}, exports

    def _chain(self, offset: int, layout: str) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Records that each end with the distance to the next."""
        while True:
            self._text_left -= _MOST_TEXT // (4 * _MOST_ENTRIES)
            if self._text_left < 0:
                raise DamagedError("its table of versions has no end")
            record = self._unpack(layout, offset)
            yield offset, record
            if record[-1] == 0:
                return
            offset += record[-1]

    def _versions_needed(self) -> tuple[dict[str, tuple[str, ...]], dict[int, str]]:
        needed: defaultdict[str, list[str]] = defaultdict(list)
        file_of = {}
        if _Tag.VERNEED in self._tags:
            start = self._offset(self._tags[_Tag.VERNEED])
            for offset, (file, first, _) in self._chain(start, "<4xIII"):
                for _, (flags, index, name, _) in self._chain(offset + first, "<4xHHII"):
                    file_of[index] = self._string(file)
                    if not flags & _WEAK_VERSION:
                        needed[file_of[index]].append(self._string(name))
        return {file: tuple(names) for file, names in needed.items()}, file_of

    def _versions_defined(self) -> tuple[str, ...]:
        if _Tag.VERDEF not in self._tags:
            return ()
        records = self._chain(self._offset(self._tags[_Tag.VERDEF]), "<12xII")
        return tuple(self._string(self._unpack("<I", at + first)[0]) for at, (first, _) in records)

    def _section(self, wanted: bytes) -> tuple[int, int]:
        """Its offset and size; one that is absent is empty."""
        _, _, _, sections_at, _, _, _, count, names_index = self._header
        if not sections_at or not 0 < names_index < count:
            return 0, 0
        sections = list(self._table(_SECTION, sections_at, count))
        _, _, names_at, names_size = sections[names_index]
        names = self._source.read(names_at, _at_most(names_size, _MOST_TEXT, "bytes of names"))
        for name, kind, offset, size in sections:
            if names.startswith(wanted + b"\0", name) and kind != _SHT_NOBITS:
                return offset, size
        return 0, 0

    def _needs_numpy_1(self) -> bool:
        """NumPy's headers put its version test into each module, and from 2.0 a new module name."""
        texts, tail = set[bytes](), b""
        for piece in pieces(self._source, *self._section(b".rodata")):
            window = tail + piece
            texts.update(text for text in (_NUMPY_TEST, _NUMPY_2_MODULE) if text in window)
            tail = window[-len(_NUMPY_TEST) :]
        return texts == {_NUMPY_TEST}
