"""Zips that envsmith makes and caches. Nothing is compressed, so no compressor's version shows."""

from __future__ import annotations

import logging
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, sha256_of
from envsmith.util.files import atomic_file, write_text

_CHECKSUM = "sha256"
_UNIX = 3


def cached_zip(cache: Cache, section: Section, key: str, make: Callable[[Path], Path]) -> Path:
    """`make` writes into the folder that it is given. It runs again if the zip is damaged."""
    with cache.exclusive(section, key) as folder:
        with suppress(OSError, ValueError):
            checksum, name = (folder / _CHECKSUM).read_text().split()
            if sha256_of(folder / name) == checksum:
                if section is not Section.BYTECODE:  # Every wheel has one of those.
                    logging.getLogger(__name__).debug("%s is in the cache", name)
                return folder / name
        path = make(folder)
        write_text(folder / _CHECKSUM, f"{sha256_of(path)}  {path.name}\n")
        return path


def write_zip(path: Path, members: Iterable[tuple[str, bool, bytes]]) -> Path:
    """Each member is a name, whether it is executable, and its content."""
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, is_executable, content in members:
            info = zipfile.ZipInfo(name)
            info.create_system = _UNIX
            info.external_attr = (0o100755 if is_executable else 0o100644) << 16
            archive.writestr(info, content)
    return path
