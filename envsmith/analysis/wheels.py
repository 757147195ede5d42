"""The contents of wheels, read without installing them."""

from __future__ import annotations

import posixpath
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping

from envsmith.analysis.binary.elf import ELF_MAGIC, ForeignFileError, read_library
from envsmith.analysis.binary.fingerprints import shipped_fingerprints
from envsmith.analysis.binary.library import Library
from envsmith.analysis.package import LARGEST_SOURCE, Contents, PackageFiles
from envsmith.analysis.sdists import SdistContents
from envsmith.model.lock import LockedPackage
from envsmith.sources.links import Link
from envsmith.sources.ranged import Remote, RemoteFile
from envsmith.sources.zips import Member, ZipSource, member_pieces, read_directory
from envsmith.util.byte_source import DamagedError, FileBytes, MemoryBytes
from envsmith.util.cache.memo import Memo
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key

# Where wheels are imagined to be installed. Only the depth matters, for paths that climb out.
SITE_PACKAGES = "/environment/lib/python/site-packages"
_LARGEST_LIBRARY = 6 << 30
_LARGEST_IN_MEMORY = 4 << 20
_DATA_FOLDER = re.compile(r"[^/]+\.data/(\w+)/(.+)")
_SCHEMES = {"purelib": "", "platlib": "", "data": "../../../", "scripts": "../../../bin/"}


def locked_package(locked: LockedPackage, remote: Remote) -> PackageFiles:
    artifact = locked.artifact
    memo = Memo(remote.cache, artifact.sha256)
    if artifact.is_wheel:
        contents: Contents = Wheel(lambda: remote.open(artifact), memo, remote.cache)
    else:
        contents = SdistContents(lambda: remote.download(artifact), memo)
    is_source, is_main = not artifact.is_wheel, artifact.source == "pypi"
    return PackageFiles(
        locked.name, locked.version, SITE_PACKAGES, contents, memo, is_source, is_main
    )


def requirements_of_link(link: Link, remote: Remote) -> list[str]:
    """For a wheel whose hash is not known, so that nothing about it can be kept."""
    memo = Memo(remote.cache, cache_key("never saved"))
    wheel = Wheel(lambda: remote.open(link), memo, remote.cache)
    return PackageFiles(link.name, link.version, SITE_PACKAGES, wheel, memo).requirement_lines


def library_from(pieces: Iterable[bytes], size: int, cache: Cache) -> Library:
    """A library's tables lie all over it, and a stream cannot go back, so it is unpacked first."""
    pieces = iter(pieces)
    first = next(pieces, b"")
    if len(first) >= len(ELF_MAGIC) and not first.startswith(ELF_MAGIC):
        raise ForeignFileError("it is not an ELF file")
    if size <= _LARGEST_IN_MEMORY:
        return read_library(MemoryBytes(b"".join([first, *pieces])))
    with tempfile.TemporaryFile(dir=cache.folder(Section.SCRATCH)) as file:
        file.write(first)
        file.writelines(pieces)
        file.flush()
        return read_library(FileBytes(file.fileno()))


class Wheel:
    """A wheel on disk or on a server, of which only the needed parts are read."""

    def __init__(self, opener: Callable[[], ZipSource], memo: Memo, cache: Cache) -> None:
        self._opener, self._memo, self._cache = opener, memo, cache
        self._opened: ZipSource | None = None
        self._directory: dict[str, tuple[int, ...]] | None = None
        self._expected = frozenset[str]()
        self._guard = threading.Lock()

    @property
    def _source(self) -> ZipSource:
        with self._guard:
            self._opened = self._opened or self._opener()
            return self._opened

    @property
    def _members(self) -> dict[str, tuple[int, ...]]:
        def read() -> dict[str, tuple[int, ...]]:
            members = read_directory(self._source)
            return {_installed_path(name): tuple(member) for name, member in members.items()}

        if self._directory is None:
            self._directory = self._memo.get("members", read)
        return self._directory

    def member(self, path: str) -> Member:
        return Member(*self._members[path])

    def listing(self) -> Mapping[str, str]:
        return self._memo.get("listing", lambda: {p: self.checksum(p) for p in self._members})

    def checksum(self, path: str) -> str:
        member = self.member(path)
        return f"{member.crc:08x}-{member.size}"

    def read(self, path: str) -> bytes:
        return b"".join(member_pieces(self._source, self.member(path), LARGEST_SOURCE))

    def prefetch(self, path: str) -> None:
        if isinstance(source := self._source, RemoteFile):
            source.prefetch(self.member(path).offset)

    def library(self, path: str) -> Library:
        shipped = shipped_fingerprints()
        if known := shipped.library(path, self.checksum(path)):
            return known
        self.expect([path])
        if isinstance(source := self._source, RemoteFile):
            unknown = [p for p in self._expected if not shipped.knows(p, self.checksum(p))]
            source.expect(sum(self.member(p).stored_size for p in unknown))
        return self.measure(path)

    def expect(self, paths: Iterable[str]) -> None:
        """These libraries will be asked for."""
        with self._guard:
            self._expected = self._expected.union(paths)

    def measure(self, path: str) -> Library:
        member = self.member(path)
        pieces = member_pieces(self._source, member, _LARGEST_LIBRARY)
        return library_from(pieces, member.size, self._cache)

    def metadata(self) -> str:
        paths = (p for p in self._members if re.fullmatch(r"[^/]+\.dist-info/METADATA", p))
        if path := next(paths, None):
            return self.read(path).decode(errors="replace")
        raise DamagedError("the wheel has none")


def _installed_path(name: str) -> str:
    match = _DATA_FOLDER.fullmatch(name) if ".data/" in name else None
    if match and match[1] in _SCHEMES:
        return _SCHEMES[match[1]] + match[2]
    return posixpath.normpath(name) if "./" in name or "//" in name else name
