"""The operating system's libraries, and where its loader looks for them."""

from __future__ import annotations

import posixpath
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from envsmith.analysis.binary.library import Library
from envsmith.analysis.binary.loader import LibraryFile
from envsmith.analysis.file_tree import Tree, text_at
from envsmith.model.target import Release
from envsmith.util.byte_source import DamagedError
from envsmith.util.cache.memo import Memo

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER_SIZE = 48
_CACHE_ENTRY = struct.Struct("<iII4xQ")


class System:
    """The shared libraries of a machine or an image."""

    def __init__(
        self,
        tree: Tree,
        memo: Memo,
        machine: str,
        variables: Mapping[str, str],
        own_folders: Sequence[str] = (),
    ) -> None:
        """`own_folders` are the interpreter's, such as a conda environment's lib."""
        self._tree, self.memo, self._machine = tree, memo, machine
        self.own_folders = own_folders
        folders = re.split("[:;]", variables.get("LD_LIBRARY_PATH", ""))
        self.library_path = [folder for folder in folders if folder.startswith("/")]
        preloads = f"{variables.get('LD_PRELOAD', '')} {text_at(tree, '/etc/ld.so.preload')}"
        self.preloads = preloads.replace(":", " ").split()
        self._placed: dict[str, LibraryFile | None] = {}

    def canonical(self, path: str) -> str:
        """With the folder's links resolved. The file's own may lead into an installer's cache."""
        folder, name = posixpath.split(path)
        return posixpath.join(self._tree.resolve(folder) or "/nowhere", name)

    def candidates(self, name: str) -> Iterator[str]:
        yield from (f"{folder}/{name}" for folder in self.own_folders)
        yield from self._cached_paths.get(name, ())
        for folder in (f"lib/{self._machine}-linux-gnu", "lib64", "lib"):
            yield from (f"/{folder}/{name}", f"/usr/{folder}/{name}")

    def library_at(self, path: str) -> LibraryFile | None:
        def read() -> dict[str, Any] | None:
            try:
                return self._tree.library(path).to_plain()
            except DamagedError:
                return None

        if path not in self._placed:
            stamp = self._tree.stamp(path)
            plain = stamp and self.memo.get(f"{path} {stamp}", read)
            self._placed[path] = None
            if plain and plain["machine"] == self._machine:
                self._placed[path] = LibraryFile(path, Library(**plain), None)
        return self._placed[path]

    @cached_property
    def glibc(self) -> Release | None:
        libc = next(filter(None, map(self.library_at, self.candidates("libc.so.6"))), None)
        names = libc.library.versions_defined if libc else ()
        minors = (re.fullmatch(r"GLIBC_2\.(\d+)(\.\d+)?", name) for name in names)
        return max((Release(2, int(match[1])) for match in minors if match), default=None)

    @cached_property
    def _cached_paths(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        with suppress(ValueError, struct.error):  # The loader, too, goes on without it.
            data = self._tree.read("/etc/ld.so.cache")
            data = data[data.index(_CACHE_MAGIC) :]
            (count,) = struct.unpack_from("<I", data, len(_CACHE_MAGIC))
            table = data[_CACHE_HEADER_SIZE : _CACHE_HEADER_SIZE + count * _CACHE_ENTRY.size]
            for _, *offsets, _ in _CACHE_ENTRY.iter_unpack(table):
                name, path = (data[at : data.index(0, at, at + 4096)].decode() for at in offsets)
                paths.setdefault(name, []).append(path)
        return paths
