"""Rules about combinations of packages, and how they are matched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.findings import Finding, Severity, finding
from envsmith.model.request import cuda_in_tag
from envsmith.model.target import Gpu, Release, Target

_OPPOSITES = {">=": "<", ">": "<=", "<": ">=", "<=": ">", "==": "!=", "!=": "=="}
OPERATORS = tuple(_OPPOSITES)


@dataclass(frozen=True)
class Stack:
    """Packages on a target: all of a lock, or the few that are known before resolving."""

    target: Target
    # Of the torch build; None if there is no torch with CUDA.
    cuda: Release | None
    versions: Mapping[str, Version]
    from_source: frozenset[str] = frozenset()
    # The toolkit that is known to be on the host.
    nvcc: Release | None = None
    # Packages whose own release wheel is meant, and has not been read.
    prebuilt: frozenset[str] = frozenset()
    # Packages that come from another source than the main index.
    elsewhere: frozenset[str] = frozenset()
    # Packages whose version ends in the likes of +cu118, as the PyTorch index's builds do.
    cuda_tagged: frozenset[str] = frozenset()

    @property
    def toolkit(self) -> str:
        if self.nvcc is None:
            return "unknown"
        if self.cuda in (None, self.nvcc):
            return "fitting"
        return "other-minor" if self.cuda and self.cuda.major == self.nvcc.major else "other-major"


def cuda_tagged(versions: Mapping[str, Version]) -> frozenset[str]:
    return frozenset(name for name, version in versions.items() if cuda_in_tag(version.local))


def _admits(versions: SpecifierSet, release: Release | None) -> bool:
    return not versions or (release is not None and str(release) in versions)


@dataclass(frozen=True)
class Condition:
    packages: Mapping[str, SpecifierSet]
    cuda: SpecifierSet
    capability: SpecifierSet
    glibc: SpecifierSet
    python: SpecifierSet
    nvcc: SpecifierSet
    gpus: frozenset[str]
    from_source: frozenset[str]
    prebuilt: frozenset[str]
    toolkit: frozenset[str]
    main_index: frozenset[str]
    pytorch_index: frozenset[str]

    def fits_target(self, stack: Stack) -> bool:
        """Whether everything holds that does not depend on the packages' versions."""
        target = stack.target
        return (
            _admits(self.cuda, stack.cuda)
            and _admits(self.glibc, target.glibc)
            and _admits(self.python, target.python)
            and _admits(self.nvcc, stack.nvcc)
            and (not self.toolkit or stack.toolkit in self.toolkit)
            and self.from_source <= stack.from_source
            and self.prebuilt <= stack.prebuilt
            and self.main_index.isdisjoint(stack.elsewhere)
            and self.pytorch_index <= stack.cuda_tagged
            and (not (self.capability or self.gpus) or any(map(self._fits_gpu, target.gpus)))
        )

    def _fits_gpu(self, gpu: Gpu) -> bool:
        return _admits(self.capability, gpu.capability) and (not self.gpus or gpu.name in self.gpus)

    def unmet_packages(self, stack: Stack) -> list[str]:
        return [
            name
            for name, versions in self.packages.items()
            if name not in stack.versions
            or not versions.contains(stack.versions[name], prereleases=True)
        ]

    def deciding_package(self, stack: Stack) -> str | None:
        """The one package that keeps the condition from holding, if everything else is in place."""
        unmet = self.unmet_packages(stack)
        return unmet[0] if len(unmet) == 1 and self.fits_target(stack) else None

    def holds(self, stack: Stack) -> bool:
        return not self.unmet_packages(stack) and self.fits_target(stack)


@dataclass(frozen=True)
class Rule:
    condition: Condition
    reason: str
    source: str


@dataclass(frozen=True)
class Conflict(Rule):
    """An error is never locked, a warning is avoided if it can be, and a note is only said."""

    cause: str
    severity: Severity

    def escapes(self) -> Iterator[Requirement]:
        """Each bound that would end the conflict: last package first, upwards before downwards."""
        for name in reversed(list(self.condition.packages)):
            yield from self.escapes_of(name)

    def escapes_of(self, name: str) -> list[Requirement]:
        clauses = sorted(self.condition.packages[name], key=lambda clause: clause.operator)
        return [Requirement(f"{name}{_OPPOSITES[c.operator]}{c.version}") for c in clauses]

    def describe(self, stack: Stack, fix: str | None = None) -> Finding:
        names = list(self.condition.packages)
        subject = " with ".join(
            f"{name} {stack.versions[name]}" if name in stack.versions else name for name in names
        )
        return finding(
            self.cause,
            f"{subject}: {self.reason}",
            severity=self.severity,
            fix=fix,
            packages=names,
            evidence=[f"source: {self.source}"],
        )


@dataclass(frozen=True)
class Undeclared(Rule):
    needs: str


@dataclass(frozen=True)
class DriverFloor(Rule):
    driver: Version
