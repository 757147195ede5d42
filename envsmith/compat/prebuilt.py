"""Wheels that are compiled for one torch and one CUDA, and that the main index lacks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Self

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envsmith.model.target import Release, Target
from envsmith.util.yaml_convert import Key, Parse

PREBUILT_SOURCES = ("github", "astral")
_LABEL = re.compile(
    r"cu\.?(?P<major>\d\d)\.?(?P<minor>\d?)\.?torch\.?(?P<torch>\d+\.\d+)(\.\d+)?"
    r"(\.?cxx11abi(?P<abi>true|false))?"
)


@dataclass(frozen=True)
class Label:
    """What a wheel's local version says: cu12torch2.6cxx11abiTRUE, or cu.12.8.torch.2.9."""

    torch: Release
    cuda_major: int
    cuda_minor: int | None
    has_cxx11_abi: bool | None = None

    @classmethod
    def of(cls, version: Version) -> Self | None:
        match = _LABEL.fullmatch(version.local or "")
        if match is None:
            return None
        minor = int(match["minor"]) if match["minor"] else None
        abi = match["abi"] == "true" if match["abi"] else None
        return cls(Release.parse(match["torch"]), int(match["major"]), minor, abi)

    def suits(self, torch: Version, cuda: Release) -> bool:
        return self.torch == torch.release[:2] and self.cuda_major == cuda.major


@dataclass(frozen=True)
class PlannedTargets:
    """Every combination of these has a wheel. `python` gives the oldest and the newest."""

    torch: tuple[Release, ...]
    cuda: tuple[str, ...]
    python: tuple[Release, ...]
    machine: tuple[str, ...] = ("x86_64",)

    def include(self, torch: Version, target: Target) -> bool:
        has_python = min(self.python) <= target.python <= max(self.python)
        return has_python and target.machine in self.machine and torch.release[:2] in self.torch


@dataclass(frozen=True)
class PlannedWheels:
    """The wheels that a source set out to build for some releases."""

    releases: tuple[Version, ...]
    targets: Annotated[tuple[PlannedTargets, ...], Key("for")]


def _parse_repository(text: str) -> str:
    if not re.fullmatch(r"[\w-]+/[\w.-]+", text):
        raise ValueError("write the GitHub repository as OWNER/NAME")
    return text


@dataclass(frozen=True)
class Prebuilt:
    """Where a package's prebuilt wheels are, what they are called, and which were planned."""

    repository: Annotated[str, Parse(_parse_repository)]
    tag: str = "v{release}"
    filename: str = (
        "{name}-{release}+cu{cuda}torch{torch}cxx11abi{abi}-{python}-{python}-linux_{machine}.whl"
    )
    github: tuple[PlannedWheels, ...] = ()
    astral: tuple[PlannedWheels, ...] = ()

    def __post_init__(self) -> None:
        target = Target((), Release(3, 11), Release(2, 36))
        try:
            _, sample = self.asset("a", Version("1"), "12", Version("2.6"), True, target)
        except (LookupError, AttributeError) as error:
            raise ValueError(f"`tag` or `filename` has an unknown placeholder: {error}") from error
        if Label.of(parse_wheel_filename(sample)[1]) is None:
            raise ValueError("`filename` must name CUDA and torch, as in +cu{cuda}torch{torch}")

    def asset(
        self, name: str, release: Version, cuda: str, torch: Version, abi: bool, target: Target
    ) -> tuple[str, str]:
        """Return the tag of a GitHub release, and the name of its wheel for this stack."""
        values = {
            "name": name.replace("-", "_"),
            "release": release,
            "cuda": cuda,
            "torch": f"{torch.major}.{torch.minor}",
            "abi": str(abi).upper(),
            "python": f"cp3{target.python.minor}",
            "machine": target.machine,
        }
        return self.tag.format_map(values), self.filename.format_map(values)

    def planned(
        self, source: str, torch: Version, cuda: Release, target: Target
    ) -> Iterator[tuple[Version, str]]:
        """Yield each release that the source meant to build for this stack, with its CUDA tag."""
        # Astral has an index for each CUDA. On GitHub, one wheel supports a whole major version.
        prefix = f"{cuda.major}{cuda.minor}" if source == "astral" else str(cuda.major)
        plans = self.astral if source == "astral" else self.github
        for plan in plans:
            for targets in plan.targets:
                if targets.include(torch, target):
                    tags = [tag for tag in targets.cuda if tag.startswith(prefix)]
                    yield from product(plan.releases, tags)

    def planned_releases(
        self, source: str, torch: Version, cuda: Release, target: Target
    ) -> set[Version]:
        return {release for release, _ in self.planned(source, torch, cuda, target)}
