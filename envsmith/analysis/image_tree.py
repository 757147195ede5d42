"""An image's files, read from its layers without starting it.

One pass keeps what the checks need, in a zip file in the cache: sources, metadata, links, and in
place of each library its facts.
"""

from __future__ import annotations

import json
import marshal
import posixpath
import re
import sys
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, cast

from isal import isal_zlib

from envsmith.analysis.binary.elf import ForeignFileError
from envsmith.analysis.binary.library import Library, is_library_name
from envsmith.analysis.package import LARGEST_SOURCE
from envsmith.analysis.wheels import library_from
from envsmith.errors import UsageError
from envsmith.oci.layers import DAMAGED_STREAM
from envsmith.oci.rootfs import WHITEOUT, member_path, whited_out
from envsmith.util.byte_source import DamagedError
from envsmith.util.cache.memo import FACTS_FORMAT
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key
from envsmith.util.files import CHUNK_SIZE, atomic_file, read_chunks

TarOpener = Callable[[], AbstractContextManager[BinaryIO]]
# The files whose content is kept. All of a package's metadata is, since it is small.
_KEPT = re.compile(r"(\.(pyi?|pth|cfg|egg-info)|/(pylock\.toml|cpp_lib\.json)|-(info|INFO)/[^/]+)$")
_LOADER_FILES = ("/etc/ld.so.cache", "/etc/ld.so.preload")
_IGNORED = re.compile(f"/{re.escape(WHITEOUT)}|/__pycache__/")
_MOST_LINKS = 40


class ImageTree:
    """The files of an image."""

    def __init__(self, digest: str, layers: Iterable[TarOpener], cache: Cache) -> None:
        key = cache_key(digest, FACTS_FORMAT, _KEPT.pattern, sys.implementation.cache_tag)
        with cache.exclusive(Section.IMAGES, f"{key}.zip") as path:
            if not zipfile.is_zipfile(path):
                with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
                    _archive_layers(layers, archive, cache)
        self._archive, self._digest = zipfile.ZipFile(path), key
        index = json.loads(self._archive.read("index"))
        # A file's value is its member in the archive, or "" if its content was not kept.
        self._files: dict[str, str] = index["files"]
        self._links: dict[str, str] = index["links"]
        self._folders: defaultdict[str, set[str]] = defaultdict(set)
        for entry in (*self._files, *self._links):
            while entry != "/":
                entry, name = posixpath.split(entry)
                if name in self._folders[entry]:
                    break
                self._folders[entry].add(name)

    def resolve(self, path: str) -> str | None:
        done, parts, links = "/", path.split("/")[::-1], 0
        while parts:
            done = posixpath.normpath(posixpath.join(done, parts.pop()))
            if done in self._links and links < _MOST_LINKS:
                target, links = self._links[done], links + 1
                done = "/" if target.startswith("/") else posixpath.dirname(done)
                parts += target.split("/")[::-1]
            elif done not in self._folders and done not in self._files:
                return None
        return done

    def children(self, folder: str) -> list[str]:
        return sorted(self._folders.get(self.resolve(folder) or "", ()))

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> dict[str, str]:
        found = {}
        for name in self._folders.get(folder, ()):
            path = posixpath.join(folder, name)
            path = (self.resolve(path) or "") if path in self._links else path
            if path in self._files:
                found[name] = self._digest
            elif path and not any(f"{seen}/".startswith(f"{path}/") for seen in (*above, folder)):
                below = self.walk(path, (*above, folder))
                found |= {f"{name}/{inner}": stamp for inner, stamp in below.items()}
        return found

    def stamp(self, path: str) -> str | None:
        return self._digest if self.resolve(path) in self._files else None

    def read(self, path: str) -> bytes:
        if member := self._files.get(self.resolve(path) or ""):
            return isal_zlib.decompress(self._archive.read(member))
        raise DamagedError("it is missing, or too large")

    def library(self, path: str) -> Library:
        if not is_library_name(self.resolve(path) or ""):
            raise ForeignFileError("it links to a file that is not named as a library")
        facts, is_foreign = marshal.loads(self.read(path))
        if isinstance(facts, str):
            raise (ForeignFileError if is_foreign else DamagedError)(facts)
        return Library(**facts)


def _archive_layers(layers: Iterable[TarOpener], archive: zipfile.ZipFile, cache: Cache) -> None:
    files: dict[str, str] = {}
    links: dict[str, str] = {}
    try:
        for open_layer in layers:
            below = {*files, *links}
            with (
                open_layer() as stream,
                tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK_SIZE >> 4) as tar,
            ):
                for member in tar:
                    path = member_path(member.name)
                    for gone in whited_out(path, below):
                        files.pop(gone, None)
                        links.pop(gone, None)
                    below.discard(path)
                    files.pop(path, None)
                    links.pop(path, None)
                    if member.issym():
                        links[path] = member.linkname
                    elif member.islnk():
                        files[path] = files.get(member_path(member.linkname), "")
                    elif member.isfile() and not _IGNORED.search(path):
                        content = cast(BinaryIO, tar.extractfile(member))
                        data = _kept(path, content, member.size, cache)
                        files[path] = "" if data is None else str(len(archive.filelist))
                        if data is not None:
                            archive.writestr(files[path], isal_zlib.compress(data, 1))
                    tar.members.clear()  # type: ignore[attr-defined]
    except (tarfile.TarError, *DAMAGED_STREAM) as error:
        message = f"a layer of the image is damaged: {error}"
        raise UsageError.because("bad-input", message, "Fetch the image again.") from error
    archive.writestr("index", json.dumps({"files": files, "links": links}))


def _kept(path: str, stream: BinaryIO, size: int, cache: Cache) -> bytes | None:
    if is_library_name(path):
        facts: Any
        try:
            facts = library_from(read_chunks(stream), size, cache).to_plain(), False
        except DamagedError as error:
            facts = str(error), isinstance(error, ForeignFileError)
        return marshal.dumps(facts)
    is_kept = _KEPT.search(path) or path in _LOADER_FILES
    return stream.read() if is_kept and size <= LARGEST_SOURCE else None
