"""The lock, the SBOM and the test results that are attached to an image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envsmith.build.image.config import LOCK_LABEL
from envsmith.errors import MALFORMED
from envsmith.findings import Finding, finding
from envsmith.model.lock import Lock
from envsmith.model.lockfile import format_lock, parse_lock
from envsmith.oci.pushing import Pusher
from envsmith.oci.referrers import Referrer, attach, referrers
from envsmith.oci.remote_image import RemoteImage
from envsmith.publish import attestation
from envsmith.publish.proof import Run, base_of, failures, mismatch

_LOCK_TYPE = "application/vnd.envsmith.lock.v1+toml"
_SBOM_TYPE = "application/vnd.cyclonedx+json"


@dataclass(frozen=True)
class Evidence:
    lock: Lock | None
    # Those that are about this image and passed, by the digest of their manifest.
    runs: Mapping[str, Run]
    has_sbom: bool
    # What is attached, and does not count.
    rejected: tuple[Finding, ...]


def attach_evidence(
    pusher: Pusher, image: RemoteImage, lock: Lock, runs: Sequence[Run]
) -> list[str]:
    """The digests of the test results. They come last, since they are what counts as proof."""
    from envsmith.build.export.sbom import as_sbom  # Slow to import.

    subject = image.descriptor
    attach(pusher, subject, _LOCK_TYPE, "pylock.toml", format_lock(lock).encode())
    sbom = as_sbom(lock, base_of(image, lock))
    attach(pusher, subject, _SBOM_TYPE, "sbom.cdx.json", sbom.encode())
    statements = dict.fromkeys(attestation.statement_of(run, image, lock) for run in runs)
    return [
        attach(pusher, subject, attestation.MEDIA_TYPE, "smoke.intoto.json", s) for s in statements
    ]


def read_evidence(image: RemoteImage) -> Evidence:
    """Nothing counts for being listed: each part must itself name this image."""
    kinds = (_LOCK_TYPE, _SBOM_TYPE, attestation.MEDIA_TYPE)
    attached = [r for r in referrers(image.repository, image.digest) if r.artifact_type in kinds]
    ours = [referrer for referrer in attached if referrer.subject == image.digest]
    rejected = [
        finding(
            "evidence-mismatch", f"the evidence listed for {image.digest} was made for {r.subject}"
        )
        for r in attached
        if r not in ours
    ]
    lock = _lock(image, ours)
    runs: dict[str, Run] = {}
    for referrer in (r for r in ours if r.artifact_type == attestation.MEDIA_TYPE):
        origin = f"the test result {referrer.digest[:19]}"
        try:
            data = image.repository.document(referrer.blob) or b""
            run = attestation.run_in(data, origin)
        except MALFORMED as error:
            rejected.append(finding("evidence-mismatch", f"{origin} cannot be read: {error}"))
            continue
        if run and lock is None:
            rejected.append(
                finding("evidence-mismatch", f"{origin} comes without this image's lock")
            )
        elif run and lock:
            wrong = mismatch(run, image.digest, image.image_id, lock)
            faults = [_as_foreign(wrong)] if wrong else list(failures(run, lock))
            rejected += faults
            runs |= {} if faults else {referrer.digest: run}
    has_sbom = any(referrer.artifact_type == _SBOM_TYPE for referrer in ours)
    return Evidence(lock, runs, has_sbom, tuple(dict.fromkeys(rejected)))


def _as_foreign(found: Finding) -> Finding:
    return finding("evidence-mismatch", found.message)


def _lock(image: RemoteImage, attached: Sequence[Referrer]) -> Lock | None:
    """The image's configuration has the digest of its lock, so no other can stand in."""
    wanted = image.labels.get(LOCK_LABEL)
    if not wanted or not any(r.artifact_type == _LOCK_TYPE and r.blob == wanted for r in attached):
        return None
    data = image.repository.document(wanted)
    return parse_lock(data.decode(errors="replace"), f"the lock of {image.name}") if data else None
