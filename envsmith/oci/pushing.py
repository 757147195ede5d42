"""Push an image by digest, sending only what the registry lacks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from urllib.parse import urljoin

import requests

from envsmith.errors import UsageError
from envsmith.oci.image import MANIFEST_TYPE, BaseImage, Image
from envsmith.oci.layers import digest_of
from envsmith.oci.references import Reference
from envsmith.oci.registry import Repository
from envsmith.sources.http import unless_absent
from envsmith.sources.selection import Sources
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key

_PARALLEL_UPLOADS = 5
_BINARY = {"Content-Type": "application/octet-stream"}


def parse_repository(text: str, sources: Sources) -> Reference:
    reference = Reference.parse(text)
    if reference.name != text:
        message = f"{text} names a tag or a digest, and a push sets no tag"
        raise UsageError.because("bad-input", message, f"Pass --push {reference.name}.")
    reference.require_allowed(sources)
    return reference


class Pusher:
    """Uploads blobs and manifests to one repository of a registry."""

    def __init__(self, reference: Reference, cache: Cache) -> None:
        self.repository = Repository(
            reference.address, reference.repository, "push-failed", actions="pull,push"
        )
        self._address, self._cache = reference.address, cache
        self._uploads = threading.Semaphore(_PARALLEL_UPLOADS)
        self._retried = partial(self.repository.with_retries, f"push to {self.repository.name}")

    def require_access(self) -> None:
        """Find out about a wrong name or login before any work is done."""
        # The upload is left to expire, since cancelling it needs the right to delete.
        self._retried(self._begin_upload)

    def note_origin(self, base: BaseImage, origin: Reference) -> None:
        """A registry can mount the base's layers from another of its repositories."""
        if origin.address == self._address:
            for layer in base.layers:
                self._remember(f"sha256:{layer.key}", origin.repository)

    def has(self, digest: str, size: int) -> bool:
        """A blob also counts if the registry agrees to mount it from another repository."""
        with self._uploads:
            is_there = self._retried(lambda: self._exists(digest) or self._mount(digest))
        if is_there:
            self._remember(digest, self.repository.name)
        return bool(is_there)

    def put(self, digest: str, size: int, chunks: Callable[[], Iterable[bytes]]) -> None:
        def upload() -> None:
            url, query, body = self._begin_upload(), {"digest": digest}, _Body(size, chunks)
            self.repository.request("PUT", url, query=query, headers=_BINARY, body=body)

        with self._uploads:
            self._retried(upload)
        self._remember(digest, self.repository.name)

    def put_document(self, data: bytes) -> None:
        if not self.has(digest_of(data), len(data)):
            self.put(digest_of(data), len(data), lambda: [data])

    def finish(self, image: Image) -> None:
        self.put_document(image.config)
        self.repository.put_manifest(image.digest, image.manifest, MANIFEST_TYPE)

    def _begin_upload(self) -> str:
        response = self.repository.request("POST", "blobs/uploads/")
        if "Location" not in response.headers:
            raise requests.RequestException("it named no address to upload to")
        return urljoin(response.url, response.headers["Location"])

    def _exists(self, digest: str) -> bool:
        return unless_absent(lambda: self.repository.request("HEAD", f"blobs/{digest}")) is not None

    def _mount(self, digest: str) -> bool:
        if (origin := self._cache.recall(Section.LAYERS, self._key(digest))) is None:
            return False
        with suppress(OSError):  # Any refusal only means that the bytes are sent.
            query = {"mount": digest, "from": origin}
            response = self.repository.request("POST", "blobs/uploads/", query=query)
            return response.status_code == HTTPStatus.CREATED
        return False

    def _remember(self, digest: str, repository: str) -> None:
        if self._cache.recall(Section.LAYERS, self._key(digest)) != repository:
            self._cache.keep(Section.LAYERS, self._key(digest), repository)

    def _key(self, digest: str) -> str:
        return cache_key(self._address, digest)


@dataclass(frozen=True)
class _Body:
    """A streamed upload with a length, since several registries refuse chunked encoding."""

    size: int
    chunks: Callable[[], Iterable[bytes]]

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.chunks())
