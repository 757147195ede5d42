"""The Python packages and recorded metadata in an sdist. What its build adds is not known."""

from __future__ import annotations

import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO

from envsmith.analysis.binary.elf import ForeignFileError
from envsmith.analysis.binary.library import Library
from envsmith.util.byte_source import DamagedError
from envsmith.util.cache.memo import Memo

# Files that are listed beside the sources, under names that no module can have.
MODULE_NAMES, NEEDS_COMPILING = "sdist-modules", "sdist-compiles"
_LARGEST = 1 << 30
_MOST_SOURCE = 128 << 20
_MOST_FILES = 200_000
_RECORD = re.compile(r"PKG-INFO|([^/]+/)?[^/]+\.egg-info/(requires|top_level)\.txt")
_COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cu", ".pyx", ".rs")


class SdistContents:
    """The files of an sdist, laid out as its build would probably install them."""

    def __init__(self, download: Callable[[], Path], memo: Memo) -> None:
        self._download, self._memo = download, memo
        self._unpacked: dict[str, bytes] | None = None

    @property
    def _files(self) -> dict[str, bytes]:
        if self._unpacked is None:
            files = source_files(self._download(), _is_kept)
            kept = {p.removeprefix("src/"): data for p, data in files.items() if data is not None}
            if any(path.endswith(_COMPILED_SOURCES) for path in files):
                kept[NEEDS_COMPILING] = b""
            self._unpacked = _with_module_names(kept)
        return self._unpacked

    def listing(self) -> Mapping[str, str]:
        def installed() -> dict[str, str]:
            tops = {path.partition("/")[0] for path in self._files}
            packages = {top for top in tops if f"{top}/__init__.py" in self._files}
            packages |= {MODULE_NAMES, NEEDS_COMPILING}
            return {path: "" for path in self._files if path.partition("/")[0] in packages}

        return self._memo.get("listing", installed)

    def read(self, path: str) -> bytes:
        return self._files[path]

    def library(self, path: str) -> Library:
        raise ForeignFileError("an sdist has no libraries")

    def metadata(self) -> str:
        """Its requirements on the machine that packed it, which setup.py might decide otherwise."""
        text = self._files.get("PKG-INFO", b"").decode(errors="replace")
        if "\nRequires-Dist:" in text.partition("\n\n")[0]:
            return text
        records = (data for path, data in self._files.items() if path.endswith("/requires.txt"))
        lines = requirements_in_record(next(records, b"").decode(errors="replace"))
        return "".join(f"Requires-Dist: {line}\n" for line in lines)


def requirements_in_record(record: str) -> Iterator[str]:
    """From setuptools' requires.txt, whose sections are headed [extra:marker]."""
    markers: list[str] = []
    for line in filter(None, map(str.strip, record.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            markers = [f"({marker})"] if marker else []
            if extra:
                markers.append(f"extra == {extra!r}")
        else:
            yield f"{line}; {' and '.join(markers)}" if markers else line


def _with_module_names(files: dict[str, bytes]) -> dict[str, bytes]:
    """Add the top-level modules that its build installs, compiled ones among them."""
    names = re.findall(rb"""\bname\s*=\s*["']([\w.]+)["']""", files.get("setup.py", b""))
    names += [data for path, data in files.items() if path.endswith("/top_level.txt")]
    names += [path.removesuffix(".py").encode() for path in files if "/" not in path]
    return files | {MODULE_NAMES: b"\n".join(names)}


def _is_kept(path: str) -> bool:
    return path.endswith((".py", ".pyi")) or bool(_RECORD.fullmatch(path.removeprefix("src/")))


def source_files(archive: Path, is_wanted: Callable[[str], object]) -> dict[str, bytes | None]:
    """Each file by its path below the top folder, with its content if it is wanted."""
    files: dict[str, bytes | None] = {}
    total = kept = 0
    try:
        for name, size, open_it in _members(archive):
            path = name.partition("/")[2]
            total += size
            kept += size if is_wanted(path) else 0
            if total > _LARGEST or kept > _MOST_SOURCE or len(files) > _MOST_FILES:
                raise DamagedError("it unpacks to far more than any real sdist")
            files[path] = stream.read(size) if is_wanted(path) and (stream := open_it()) else None
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise DamagedError("it is truncated, or is not a tar or zip file") from error
    return files


def _members(archive: Path) -> Iterator[tuple[str, int, Callable[[], IO[bytes] | None]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as bundle:
            for entry in bundle.infolist():
                yield entry.filename, entry.file_size, partial(bundle.open, entry)
        return
    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            open_it = partial(tar.extractfile, member) if member.isfile() else lambda: None
            yield member.name, member.size, open_it
