"""Fetch a lock's files in parallel, verify them, and keep them under their hashes."""

from __future__ import annotations

import hashlib
import os
import threading
import time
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
from envsmith.sources.selection import Sources
from envsmith.sources.urls import credentials_for, redact

_PARALLEL_DOWNLOADS = 6
_PAUSES_BETWEEN_TRIES = (0.5, 1, 3)
_TIMEOUTS = (10, 60)  # To connect, and between bytes.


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
        fetcher = _Fetcher(sources, cache, advance)
        try:
            jobs = {pool.submit(fetcher.fetch, artifact): artifact for artifact in ordered}
            return {jobs[job]: job.result() for job in as_completed(jobs)}
        finally:
            fetcher.cancelled.set()
            pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class _Fetcher:
    sources: Sources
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
            if "pypi" not in self.sources:
                message = f"{artifact.filename} is not cached, and pypi is not an allowed source"
                fix = "Add pypi to --source or ENVSMITH_SOURCES."
                raise UnfinishedError.because("source-unreachable", message, fix)
            pauses = iter(_PAUSES_BETWEEN_TRIES)
            while True:
                try:
                    self._download(artifact, path)
                    return path
                except requests.RequestException as error:
                    pause = next(pauses, None)
                    if pause is None or not _is_passing(error):
                        raise _unreachable(artifact, error) from error
                    time.sleep(pause)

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
        with requests.get(
            url,
            auth=credentials_for(url, self.sources.index_url),
            headers={"Accept-Encoding": "identity"},
            stream=True,
            timeout=_TIMEOUTS,
            verify=trusted_certificates(),
        ) as response:
            response.raise_for_status()
            yield from response.iter_content(CHUNK_SIZE)


def trusted_certificates() -> str | bool:
    """The bundle that requests, pip or uv was told to trust; else requests' own."""
    names = ("REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE")
    return next(filter(None, map(os.environ.get, names)), True)


def _is_passing(error: requests.RequestException) -> bool:
    if error.response is None:
        return not isinstance(error, requests.exceptions.SSLError)
    return error.response.status_code == 429 or error.response.status_code >= 500


def _unreachable(artifact: Artifact, error: requests.RequestException) -> UnfinishedError:
    host = urlsplit(artifact.url).hostname
    if error.response is None:
        why, fix = f"the connection to {host} failed", None
    else:
        why = f"{host} answered {error.response.status_code}"
        fix = {
            401: "Put the index's credentials in its URL or in ~/.netrc.",
            403: "Put the index's credentials in its URL or in ~/.netrc.",
            404: "The file has gone; run `envsmith lock --upgrade`.",
        }.get(error.response.status_code)
    message = f"cannot download {artifact.filename}: {why}"
    return UnfinishedError.because(
        "source-unreachable", message, fix, evidence=[redact(str(error))]
    )
