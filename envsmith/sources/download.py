"""Fetch a lock's files in parallel, verify them, and keep them under their hashes."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests

from envsmith.errors import UnfinishedError
from envsmith.files import CHUNK_SIZE, atomic_file, read_chunks
from envsmith.lockfile import Artifact
from envsmith.progress import Progress
from envsmith.sources.cache import Cache, sha256_of
from envsmith.sources.http import FileClient
from envsmith.sources.selection import Sources

_PARALLEL_DOWNLOADS = 6


def fetch_all(
    artifacts: Iterable[Artifact], sources: Sources, cache: Cache, progress: Progress
) -> dict[Artifact, Path]:
    # The largest go first, so that none is left to finish alone.
    ordered = sorted(set(artifacts), key=lambda artifact: -(artifact.size or 0))
    total = sum(artifact.size or 0 for artifact in ordered)
    is_cached = all(cache.entry("files", artifact.sha256).is_dir() for artifact in ordered)
    description = f"{'Verifying' if is_cached else 'Fetching'} {len(ordered)} files"
    with (
        progress.transfer(description, total or None) as advance,
        ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool,
    ):
        fetcher = _Fetcher(FileClient(sources), cache, advance)
        try:
            jobs = {pool.submit(fetcher.fetch, artifact): artifact for artifact in ordered}
            return {jobs[job]: job.result() for job in as_completed(jobs)}
        finally:
            fetcher.cancelled.set()
            pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class _Fetcher:
    client: FileClient
    cache: Cache
    advance: Callable[[int], None]
    cancelled: threading.Event = field(default_factory=threading.Event)

    def fetch(self, artifact: Artifact) -> Path:
        with self.cache.exclusive("files", artifact.sha256) as folder:
            # Installers read a wheel's name and tags from its file name, so that is kept.
            path = folder / artifact.filename
            if path.exists() and sha256_of(path) == artifact.sha256:
                self.advance(artifact.size or 0)
                return path
            self.client.persist(artifact, lambda: self._download(artifact, path))
            return path

    def _download(self, artifact: Artifact, path: Path) -> None:
        digest, received = hashlib.sha256(), 0
        try:
            with atomic_file(path) as file:
                for chunk in self._chunks(artifact.url):
                    if self.cancelled.is_set():
                        raise CancelledError
                    digest.update(chunk)
                    received += file.write(chunk)
                    self.advance(len(chunk))
                    if artifact.size is not None and received > artifact.size:
                        break
                if digest.hexdigest() != artifact.sha256:
                    raise UnfinishedError.because(
                        "hash-mismatch",
                        f"{artifact.filename} is not the file that was locked",
                        evidence=[f"locked {artifact.sha256}", f"received {digest.hexdigest()}"],
                    )
        except requests.RequestException:
            self.advance(-received)
            raise

    def _chunks(self, url: str) -> Iterator[bytes]:
        if url.startswith("file:"):
            with open(url2pathname(urlsplit(url).path), "rb") as stream:
                yield from read_chunks(stream)
            return
        with self.client.get(url) as response:
            yield from response.iter_content(CHUNK_SIZE)
