"""A file as a source lists it, before it is known to exist or to have a hash."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from envsmith.model.lock import Artifact
from envsmith.model.target import Target

_SDIST = re.compile(r"(.+?)-(\d[^-]*)\.(tar\.gz|zip)")


@dataclass(frozen=True)
class Link:
    """A wheel or sdist as an index lists it."""

    name: str
    version: Version
    filename: str
    # It has no credentials and no fragment.
    url: str
    source: str
    sha256: str | None = None
    size: int | None = None
    is_yanked: bool = False
    requires_python: str | None = None
    uploaded: datetime | None = None

    @classmethod
    def of_artifact(cls, name: str, version: Version, artifact: Artifact) -> Link:
        return cls(name, version, **vars(artifact))

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def is_released(self) -> bool:
        return not (self.is_yanked or self.version.is_prerelease)

    def as_artifact(self, sha256: str, size: int | None) -> Artifact:
        return Artifact(self.filename, self.url, sha256, size, self.source)


File = Artifact | Link


def release_in(filename: str) -> tuple[str, Version] | None:
    """Return the project and version of a wheel or an sdist, and None for any other file."""
    if not re.fullmatch(r"\w[\w.+!-]*", filename):
        return None
    with suppress(InvalidWheelFilename, InvalidVersion):
        if match := _SDIST.fullmatch(filename):
            return canonicalize_name(match[1]), Version(match[2])
        return parse_wheel_filename(filename)[:2]
    return None


def valid_sha256(text: object) -> str | None:
    is_valid = isinstance(text, str) and re.fullmatch(r"[0-9a-fA-F]{64}", text)
    return str(text).lower() if is_valid else None


def preference(filename: str, target: Target) -> tuple[int, tuple[()] | tuple[int, str]] | None:
    """Rank a wheel as an installer would, higher first. None means that it cannot run there."""
    _, _, build, tags = parse_wheel_filename(filename)
    rank = max(target.tag_ranks.get(tag, -1) for tag in tags)
    return (rank, build) if rank >= 0 else None


def usable(links: Iterable[Link], target: Target) -> Iterator[Link]:
    """Yield the best wheel of each version for the target, or else its sdist, newest first."""
    ranked = []
    for link in links:
        rank = preference(link.filename, target) if link.is_wheel else (-1, ())
        if rank and _admits_python(link, target):
            ranked.append(((link.version, not link.is_yanked, rank), link))
    last = None
    for _, link in sorted(ranked, key=lambda pair: pair[0], reverse=True):
        if link.version != last:
            yield link
        last = link.version


def _admits_python(link: Link, target: Target) -> bool:
    try:
        # The target's patch release is not known, so take a late one.
        return f"{target.python}.99" in SpecifierSet(link.requires_python or "")
    except InvalidSpecifier:
        return True
