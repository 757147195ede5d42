"""What a registry says of an image, without its layers."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envsmith.errors import MALFORMED, UnfinishedError, UsageError
from envsmith.oci.image import INDEX_TYPES, MANIFEST_TYPE, descriptor
from envsmith.oci.layers import digest_of
from envsmith.oci.references import Reference
from envsmith.oci.registry import Repository
from envsmith.sources.selection import Sources


@dataclass(frozen=True)
class RemoteImage:
    """The manifest and labels of an image in a registry."""

    reference: Reference
    repository: Repository
    manifest: bytes
    media_type: str
    # An index has neither.
    image_id: str | None
    labels: Mapping[str, str]

    @staticmethod
    def repository_of(reference: Reference) -> Repository:
        """Never use a mirror, which may lack the attached documents."""
        return Repository(reference.address, reference.repository, "image-unavailable")

    @classmethod
    def read(cls, reference: Reference, sources: Sources) -> RemoteImage:
        reference.require_allowed(sources)
        which = reference.digest or reference.tag
        if image := cls.find(reference, cls.repository_of(reference), which):
            return image
        message = f"{reference.name} has no image {which}"
        fix = "Check the name and the tag. That of an image tested without a GPU ends in -cpu."
        raise UsageError.because("image-unavailable", message, fix)

    @classmethod
    def find(cls, reference: Reference, repository: Repository, which: str) -> RemoteImage | None:
        manifest = repository.find_manifest(which)
        if manifest is None:
            return None
        try:
            if ":" in which and digest_of(manifest) != which:
                raise ValueError("its manifest does not match its digest")
            document = json.loads(manifest)
            if "manifests" in document:
                return cls(reference, repository, manifest, INDEX_TYPES[0], None, {})
            image_id = document["config"]["digest"]
            if (config := repository.document(image_id)) is None:
                raise ValueError("its configuration is absent or damaged")
            labels = dict((json.loads(config).get("config") or {}).get("Labels") or {})
        except MALFORMED as error:
            message = f"{which} of {reference.name} is not a usable image: {error}"
            raise UnfinishedError.because("image-unavailable", message, "Push it again.") from error
        media_type = document.get("mediaType", MANIFEST_TYPE)
        return cls(reference, repository, manifest, media_type, image_id, labels)

    @property
    def digest(self) -> str:
        return digest_of(self.manifest)

    @property
    def name(self) -> str:
        return f"{self.reference.name}@{self.digest}"

    @property
    def has_tls(self) -> bool:
        return self.repository.address.startswith("https:")

    @property
    def descriptor(self) -> dict[str, Any]:
        return descriptor(self.media_type, self.digest, len(self.manifest))
