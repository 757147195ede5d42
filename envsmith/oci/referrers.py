"""Documents attached to a manifest, as OCI 1.1 has them, with its fallback to a tag."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urljoin

from envsmith.errors import MALFORMED, UnfinishedError
from envsmith.oci.image import (
    INDEX_TYPES,
    MANIFEST_TYPE,
    Descriptor,
    canonical_json,
    descriptor,
    hex_of,
)
from envsmith.oci.layers import digest_of
from envsmith.oci.pushing import Pusher
from envsmith.oci.registry import Repository, small_body
from envsmith.sources.http import unless_absent

_EMPTY, _EMPTY_TYPE = b"{}", "application/vnd.oci.empty.v1+json"
_MOST_REFERRERS = 500
_TRIES_AT_THE_TAG = 3
# What registries without the API answer, besides the 404 that the specification asks for.
_NO_API = (400, 404, 405, 406, 501)


@dataclass(frozen=True)
class Referrer:
    """A document attached to an image, such as its SBOM."""

    digest: str
    artifact_type: str
    # The digests of what its own manifest says that it is about, and of its first blob.
    subject: str | None
    blob: str


def attach(pusher: Pusher, subject: Descriptor, artifact_type: str, title: str, data: bytes) -> str:
    """Attach a document and return its digest. Attaching the same again changes nothing."""
    layer = descriptor(artifact_type, digest_of(data), len(data))
    manifest = canonical_json(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "artifactType": artifact_type,
            "config": descriptor(_EMPTY_TYPE, digest_of(_EMPTY), len(_EMPTY)),
            "layers": [{**layer, "annotations": {"org.opencontainers.image.title": title}}],
            "subject": subject,
        }
    )
    digest, repository = digest_of(manifest), pusher.repository
    pusher.put_document(_EMPTY)
    pusher.put_document(data)
    # A clean-up of untagged manifests may have removed one that is still listed.
    if repository.find_manifest(digest) is None:
        repository.put_manifest(digest, manifest, MANIFEST_TYPE)
    # Some registries answer with OCI-Subject and have no API, so the list itself is asked.
    if all(entry.get("digest") != digest for entry in _listed(repository, subject["digest"])):
        entry = {**descriptor(MANIFEST_TYPE, digest, len(manifest)), "artifactType": artifact_type}
        _add_to_the_tag(repository, _fallback_tag(subject["digest"]), entry)
    return digest


def _add_to_the_tag(repository: Repository, tag: str, entry: Descriptor) -> None:
    """Another client may write the tag at the same time, so it is read back."""
    for _ in range(_TRIES_AT_THE_TAG):
        entries = _tagged(repository, tag)
        if any(other.get("digest") == entry["digest"] for other in entries):
            return
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPES[0], "manifests": [*entries, entry]}
        repository.put_manifest(tag, canonical_json(index), INDEX_TYPES[0])
    message = f"the tag {tag} of {repository.name} does not keep what is written"
    raise UnfinishedError.because("push-failed", message, "Let sha256-* tags be overwritten.")


def referrers(repository: Repository, subject: str) -> Iterator[Referrer]:
    """Read each one's own manifest: anyone may write the list, and cosign gives wrong types."""
    for entry in _listed(repository, subject):
        with suppress(*MALFORMED):
            digest = f"sha256:{hex_of(entry['digest'])}"
            data = repository.find_manifest(digest)
            if data is not None and digest_of(data) == digest:
                manifest = json.loads(data)
                kind = manifest.get("artifactType") or manifest["config"]["mediaType"]
                blob = f"sha256:{hex_of(manifest['layers'][0]['digest'])}"
                yield Referrer(digest, str(kind), manifest.get("subject", {}).get("digest"), blob)


def _listed(repository: Repository, subject: str) -> list[Descriptor]:
    """A registry that has gained the API may still have the tag from before."""
    doing = f"list what is attached to {repository.name}@{subject}"
    entries = repository.with_retries(doing, lambda: _from_the_api(repository, subject))
    entries += _tagged(repository, _fallback_tag(subject))
    return list({str(entry.get("digest")): entry for entry in entries}.values())[-_MOST_REFERRERS:]


def _from_the_api(repository: Repository, subject: str) -> list[Descriptor]:
    entries: list[Descriptor] = []
    location = f"referrers/{subject}"
    for _ in range(_MOST_REFERRERS):
        page = unless_absent(partial(repository.request, "GET", location, stream=True), _NO_API)
        if page is None:
            break
        entries += _entries(small_body(page)) or ()
        if "next" not in page.links:
            break
        location = urljoin(page.url, page.links["next"]["url"])
    return entries


def _tagged(repository: Repository, tag: str) -> list[Descriptor]:
    data = repository.find_manifest(tag)
    entries = [] if data is None else _entries(data)
    if entries is None:
        message = f"the tag {tag} of {repository.name} is not a list of referrers"
        raise UnfinishedError.because("image-unavailable", message, "Delete that tag.")
    return entries


def _entries(data: bytes) -> list[Descriptor] | None:
    try:
        listed: Any = json.loads(data)["manifests"] or []
        return [entry for entry in listed if isinstance(entry, dict)]
    except MALFORMED:
        return None


def _fallback_tag(subject: str) -> str:
    return subject.replace(":", "-")
