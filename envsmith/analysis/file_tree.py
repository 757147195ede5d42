"""A file system to look into: this machine's, or an image's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

from envsmith.analysis.binary.elf import read_library
from envsmith.analysis.binary.library import Library
from envsmith.analysis.package import LARGEST_SOURCE
from envsmith.util.byte_source import DamagedError, FileBytes


class Tree(Protocol):
    """Read-only access to the files of a machine or an image."""

    def resolve(self, path: str) -> str | None:
        """The path with no links in it, if anything is there."""

    def children(self, folder: str) -> list[str]: ...

    def walk(self, folder: str) -> dict[str, str]:
        """Each file below the folder, with a stamp that changes when the file does."""

    def stamp(self, path: str) -> str | None:
        """None unless there is a file at the path."""

    def read(self, path: str) -> bytes: ...

    def library(self, path: str) -> Library: ...


def text_at(tree: Tree, path: str) -> str:
    """A small file's text; empty if there is none."""
    try:
        return tree.read(path).decode(errors="replace") if tree.stamp(path) else ""
    except DamagedError:
        return ""


def _stamp(status: os.stat_result) -> str:
    # Installers may keep a wheel's dates, but a reinstalled file is a new inode.
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}"


class HostTree:
    """The files of this machine."""

    def resolve(self, path: str) -> str | None:
        return os.path.realpath(path) if os.path.exists(path) else None

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(folder))
        except OSError:
            return []

    def walk(self, folder: str) -> dict[str, str]:
        return dict(self._files(folder, "", {os.path.realpath(folder)}))

    def _files(self, folder: str, prefix: str, above: set[str]) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError:
            return
        for entry in entries:
            if entry.name.endswith((".h", ".hpp", ".cuh", "__pycache__")):
                continue
            with suppress(OSError):
                if entry.is_file():
                    yield prefix + entry.name, _stamp(entry.stat())
                elif entry.is_dir():
                    real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                    leads_up = (f"{seen}/".startswith(f"{real}/") for seen in above)
                    if not (entry.is_symlink() and any(leads_up)):
                        yield from self._files(real, f"{prefix}{entry.name}/", above | {real})

    def stamp(self, path: str) -> str | None:
        return _stamp(os.stat(path)) if os.path.isfile(path) else None

    def read(self, path: str) -> bytes:
        try:
            with open(path, "rb") as stream:
                data = stream.read(LARGEST_SOURCE + 1)
        except OSError as error:
            raise DamagedError(str(error.strerror).lower()) from error
        if len(data) > LARGEST_SOURCE:
            raise DamagedError(f"it is larger than {LARGEST_SOURCE >> 20} MB")
        return data

    def library(self, path: str) -> Library:
        try:
            with open(path, "rb") as stream:
                return read_library(FileBytes(stream.fileno()))
        except OSError as error:
            raise DamagedError(str(error.strerror).lower()) from error
