"""What an existing lock means for the next one."""

from __future__ import annotations

from dataclasses import dataclass, replace

from packaging.version import Version

from envsmith.compat.matrix import Matrix, TorchBuild
from envsmith.model.lock import Lock, LockedPackage
from envsmith.model.lockfile import comparable
from envsmith.model.request import Request, name_of
from envsmith.resolve.candidates import Candidate
from envsmith.resolve.catalog import OPTIONAL_SOURCES
from envsmith.secrets.placeholders import with_placeholders
from envsmith.secrets.redaction import redact_password
from envsmith.sources.links import Link


@dataclass(frozen=True)
class ExistingLock:
    """The lock that is being made again. Its pins stay wherever they still fit."""

    lock: Lock
    # The new request, as it will be recorded.
    request: Request
    upgrading: frozenset[str] = frozenset()

    @property
    def has_same_request(self) -> bool:
        return comparable(self.lock.request) == comparable(self.request)

    @property
    def is_settled(self) -> bool:
        """Whether nothing calls for another choice, not even of what was left out."""
        return self.has_same_request and not self.lock.unreachable and not self.upgrading

    @property
    def packages(self) -> dict[str, LockedPackage]:
        return {p.name: p for p in self.lock.packages if p.name not in self.upgrading}

    @property
    def versions(self) -> dict[str, Version]:
        return {name: package.version for name, package in self.packages.items()}

    @property
    def urls(self) -> frozenset[str]:
        """Those that stay on their file or commit. A variable may name another file by now."""
        urls = (redact_password(r.url) for r in self.lock.request.requirements if r.url)
        kept = (url for url in urls if url.startswith("git+") or "${" not in url)
        return frozenset(map(with_placeholders, kept))

    @property
    def links(self) -> dict[str, Link]:
        """Its files from the sources that may be down or not allowed today."""
        return {
            name: Link.of_artifact(name, package.version, package.artifact)
            for name, package in self.packages.items()
            if package.artifact.source in OPTIONAL_SOURCES
        }

    @property
    def source_of_torch(self) -> str:
        torch = next(package for package in self.lock.packages if package.name == "torch")
        return "pytorch" if torch.version.local or torch.artifact.source == "pytorch" else "pypi"

    def has(self, build: TorchBuild) -> bool:
        torch = (self.source_of_torch, self.lock.versions["torch"].public, self.lock.cuda)
        return (build.source, str(build.version), build.cuda) == torch

    def has_torch_of(self, candidate: Candidate) -> bool:
        """Whether its very wheel of torch would do."""
        old, new = self.lock.target, candidate.target
        is_same_abi = (old.python, old.machine) == (new.python, new.machine)
        return self.has(candidate.build) and is_same_abi and old.glibc <= new.glibc

    def candidate(
        self, candidates: list[Candidate], request: Request, matrix: Matrix
    ) -> Candidate | None:
        """The lock's torch, if it still fits and nothing that led to it has been changed."""

        def choice_of_torch(of: Request) -> object:
            named = [r for r in of.requirements if name_of(r) == "torch"]
            return of.cuda or (of.listing and of.listing.cuda), named

        old = self.lock.target
        found = next((candidate for candidate in candidates if self.has(candidate.build)), None)
        if found is None or set(old.gpus) != set(found.target.gpus):
            return None
        if choice_of_torch(self.lock.request) != choice_of_torch(self.request):
            return None
        if not (request.python or self.lock.request.python) and request.allows_python(old.python):
            found = replace(found, target=replace(found.target, python=old.python))
        if found.target.python != old.python or found.target.glibc < old.glibc:
            return found
        prebuilt = {name: (link,) for name, link in self.links.items() if name in matrix.prebuilt}
        return replace(found, prebuilt=prebuilt)
