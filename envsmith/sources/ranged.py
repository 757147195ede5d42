"""Read parts of a locked file: from the cache if it is there, else by ranged requests."""

from __future__ import annotations

import logging
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from envsmith.errors import UnfinishedError
from envsmith.model.lock import Artifact
from envsmith.sources.links import File
from envsmith.sources.selection import Sources
from envsmith.util.byte_source import FileBytes, require_within
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache
from envsmith.util.files import CHUNK_SIZE
from envsmith.util.parallel import Jobs
from envsmith.util.progress import Progress
from envsmith.util.urls import local_path

if TYPE_CHECKING:
    import requests

    from envsmith.sources.http import FileClient

# Small reads are rounded up to blocks, since a wheel's sources lie side by side.
_BLOCK = 1 << 19
_PARALLEL_PREFETCHES = 6
_SMALLEST_WORTH_KEEPING = 4 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_log = logging.getLogger(__name__)


class _NoRangesError(Exception):
    """The server ignores the Range header."""


class _Spool:
    """Holds blocks in one temporary file. Those of a large stack are over 100 MB."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._guard = threading.Lock()

    def keep(self, block: bytes) -> Callable[[int, int], bytes]:
        """Return what reads from it, given a start and the most bytes to read."""
        with self._guard:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            position = self._file.seek(0, os.SEEK_END)
            return partial(self._read, self._file, position, self._file.write(block))

    def _read(self, file: IO[bytes], position: int, size: int, start: int, length: int) -> bytes:
        with self._guard:
            file.seek(position + start)
            return file.read(min(length, size - start))


class Remote:
    """A command's HTTP client and cache, and a count of the bytes read from each file."""

    def __init__(self, sources: Sources, cache: Cache) -> None:
        self.sources, self.cache = sources, cache
        self.received: dict[str, int] = {}
        self.cancelled = threading.Event()
        self.prefetches = threading.Semaphore(_PARALLEL_PREFETCHES)
        self.spool = _Spool()
        self._client: FileClient | None = None
        self._guard = threading.Lock()

    @property
    def client(self) -> FileClient:
        from envsmith.sources.http import FileClient  # Slow to import, and a warm check needs none.

        with self._guard:
            self._client = self._client or FileClient(self.sources)
            return self._client

    def count(self, artifact: File, length: int) -> None:
        with self._guard:
            self.received[artifact.filename] = self.received.get(artifact.filename, 0) + length

    def open(self, file: File) -> FileBytes | RemoteFile:
        if path := self._cached(file) or local_path(file.url):
            _log.debug("reading %s", path)
            return FileBytes(path)
        try:
            return RemoteFile(self, file)
        except _NoRangesError:
            return FileBytes(self.download(file))

    def download(self, file: File) -> Path:
        from envsmith.sources.download import Fetcher, hashed

        is_new = not self._path(file).exists()
        artifact = file if isinstance(file, Artifact) else hashed(file, self.client, self.cache)
        if artifact is None:
            message = f"{file.filename} is listed, but its server does not have it"
            raise UnfinishedError.because("source-unreachable", message)
        with Fetcher([], self.client, self.cache, Progress(), Jobs(self.cancelled)) as fetcher:
            path = fetcher.fetch(artifact)
        self.count(artifact, path.stat().st_size if is_new else 0)
        return path

    def _path(self, file: File) -> Path:
        return self.cache.path(Section.FILES, file.sha256 or "unknown") / file.filename

    def _cached(self, file: File) -> Path | None:
        """Facts read from it are cached under its hash, so it must still have that hash."""
        path = self._path(file)
        return path if path.is_file() and self.cache.sha256_of(path) == file.sha256 else None


class RemoteFile:
    """A file on a server, read by HTTP range requests."""

    def __init__(self, remote: Remote, artifact: File) -> None:
        self._remote, self._artifact = remote, artifact
        self._blocks: dict[int, Callable[[int, int], bytes]] = {}
        # For each block that was ever wanted, the lock that is held while it is fetched.
        self._wanted: dict[int, threading.Lock] = {}
        self._whole: FileBytes | None = None
        self._downloading = threading.Lock()
        # Some servers refuse a range counted from the end, so the size must be known first.
        self.size = artifact.size or remote.client.with_retries(artifact, self._ask_size)
        self._block(0)

    def expect(self, length: int) -> None:
        """Announce a long read. If it is most of the file, download it all, as a build will."""
        if length > max(self.size // 2, _SMALLEST_WORTH_KEEPING):
            self._download()

    def prefetch(self, offset: int) -> None:
        """Announce a short read, so that the wait for the server is over by then."""
        number = self._block_at(offset)
        if number >= 0 and number not in self._wanted and not self._whole:
            self._wanted.setdefault(number, threading.Lock())
            threading.Thread(target=self._prefetch, args=[number], daemon=True).start()

    def _prefetch(self, number: int) -> None:
        # If the block is needed after all, that read meets the failure and reports it.
        with self._remote.prefetches, suppress(Exception):
            self._block(number)

    def _download(self) -> FileBytes:
        with self._downloading:
            self._whole = self._whole or FileBytes(self._remote.download(self._artifact))
            return self._whole

    def read(self, offset: int, length: int) -> bytes:
        return b"".join(self.stream(offset, length))

    def stream(self, offset: int, length: int) -> Iterator[bytes]:
        require_within(self, offset, length)
        if self._whole:
            yield from self._whole.stream(offset, length)
            return
        try:
            if length > 2 * _BLOCK:
                yield from self._fetch(offset, offset + length)
                return
            while length:
                number = self._block_at(offset)
                start = offset - max(0, self.size - (number + 1) * _BLOCK)
                piece = self._block(number)(start, length)
                offset, length = offset + len(piece), length - len(piece)
                yield piece
        except _NoRangesError:  # One server of a pool may differ from the rest.
            yield from self._download().stream(offset, length)

    def _block_at(self, offset: int) -> int:
        """Counted from the end, so that the first block holds all of a small directory."""
        return (self.size - 1 - offset) // _BLOCK

    def _block(self, number: int) -> Callable[[int, int], bytes]:
        with self._wanted.setdefault(number, threading.Lock()):
            if number not in self._blocks:
                end = self.size - number * _BLOCK
                block = b"".join(self._fetch(max(0, end - _BLOCK), end))
                self._blocks[number] = self._remote.spool.keep(block)
            return self._blocks[number]

    def _ask_size(self) -> int:
        response, size = self._request(0, 1)
        response.close()
        return size

    def _request(self, start: int, end: int) -> tuple[requests.Response, int]:
        headers = {"Range": f"bytes={start}-{end - 1}"}
        response = self._remote.client.get(self._artifact.url, headers)
        match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if response.status_code != 206 or match is None or int(match[1]) != start:
            response.close()
            raise _NoRangesError
        return response, int(match[3])

    def _fetch(self, start: int, end: int) -> Iterator[bytes]:
        """Stream these bytes, and resume wherever a connection breaks."""
        import requests

        response: requests.Response | None = None
        body: Iterator[bytes] | None = None

        def next_piece() -> bytes:
            nonlocal response, body
            try:
                if body is None:
                    response, size = self._request(start, end)
                    self._require_size(size)
                    body = response.iter_content(CHUNK_SIZE)
                if piece := next(body, b""):
                    return piece[: end - start]
                raise requests.ConnectionError("the answer ended early")
            except requests.RequestException:
                body = None
                raise

        try:
            while start < end:
                if self._remote.cancelled.is_set():
                    raise CancelledError
                piece = self._remote.client.with_retries(self._artifact, next_piece)
                self._remote.count(self._artifact, len(piece))
                start += len(piece)
                yield piece
        finally:
            if response is not None:
                response.close()

    def _require_size(self, size: int) -> None:
        if size != self.size:
            message = f"{self._artifact.filename} is not the file that was locked"
            evidence = [f"locked {self.size} bytes", f"the server has {size}"]
            raise UnfinishedError.because("hash-mismatch", message, evidence=evidence)
