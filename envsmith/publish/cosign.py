"""Signatures, which cosign makes and checks.

Signing an image says nothing of what is attached to it, so each test result is signed too. Its
manifest's digest covers the statement, and through that the image and the lock.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cached_property

from envsmith.errors import UnfinishedError, UsageError
from envsmith.oci.referrers import referrers
from envsmith.oci.remote_image import RemoteImage
from envsmith.util.programs import require_program, run_program, stderr_tail

KEYLESS = "keyless"
_SECONDS = 300
_BUNDLE = re.compile(r"application/vnd\.dev\.(sigstore\.bundle|cosign\.artifact\.sig)")
_NOT_BY_THIS_KEY = re.compile(r"no (matching|signatures found|valid bundles)|invalid signature")


@dataclass(frozen=True)
class Cosign:
    """The cosign program, and the key with which it signs or verifies."""

    program: str
    # A file, env://NAME or a KMS address, as cosign takes them; or `keyless`.
    key: str

    @classmethod
    def with_key(cls, key: str) -> Cosign:
        if key != KEYLESS and "://" not in key and not os.path.isfile(key):
            fix = "Name a key's file, env://VARIABLE or a KMS address."
            # It may be the key itself, passed by mistake.
            shown = key if len(key) < 200 and key.isprintable() else "that place"
            raise UsageError.because("bad-input", f"there is no key at {shown}", fix)
        return cls(require_program("cosign", purpose="a signature"), key)

    def sign(self, image: RemoteImage, digest: str) -> None:
        """With a key of one's own, nothing goes to Sigstore's public log."""
        own = [f"--key={self.key}", "--tlog-upload=false", *self._without_public_services]
        flags = ["--yes", *([] if self.key == KEYLESS else own), *_transport(image)]
        name = f"{image.reference.name}@{digest}"
        run_program([self.program, "sign", *flags, name], f"sign {name}", seconds=_SECONDS)

    @cached_property
    def _without_public_services(self) -> list[str]:
        """cosign 3 asks for Sigstore's list of services unless it is told not to."""
        said = run_program([self.program, "version"], "start", seconds=_SECONDS)
        is_older = re.search(r"GitVersion:\s*v?[12]\.", said.stdout + said.stderr)
        return [] if is_older else ["--use-signing-config=false"]

    def has_signed(self, image: RemoteImage, digest: str) -> bool:
        name = f"{image.reference.name}@{digest}"
        flags = [f"--key={self.key}", "--insecure-ignore-tlog", *_transport(image)]
        done = run_program(
            [self.program, "verify", *flags, name], f"verify {name}", seconds=_SECONDS, check=False
        )
        if done.returncode and not _NOT_BY_THIS_KEY.search(done.stderr):
            message = f"cosign could not check the signature of {name}"
            raise UnfinishedError.because("tool-failed", message, evidence=stderr_tail(done))
        return done.returncode == 0


def has_any_signature(image: RemoteImage, digest: str) -> bool:
    """Look for anyone's signature, as cosign 3 and GitHub attach one, or under cosign 2's tag."""
    attached = referrers(image.repository, digest)
    if any(_BUNDLE.match(r.artifact_type) and r.subject == digest for r in attached):
        return True
    return image.repository.find_manifest(f"{digest.replace(':', '-')}.sig") is not None


def _transport(image: RemoteImage) -> list[str]:
    return [] if image.has_tls else ["--allow-http-registry"]
