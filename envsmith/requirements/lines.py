"""What a user's files ask for, whatever their format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envsmith.model.target import Release

IndexKind = Literal["main", "extra", "links"]


@dataclass(frozen=True)
class RequirementLine:
    # Its URL, if any, is a wheel's, a git repository's or a source archive's.
    requirement: Requirement
    place: str
    # sha256, in hex.
    hashes: frozenset[str] = frozenset()
    # The line gave only a URL, so the name is the repository's or the archive's.
    is_name_guessed: bool = False


@dataclass(frozen=True)
class IndexLine:
    kind: IndexKind
    url: str
    place: str


@dataclass(frozen=True)
class FormatLine:
    """--no-binary or --only-binary."""

    option: str
    # They may be :all: or :none:.
    names: frozenset[str]
    place: str


@dataclass(frozen=True)
class Unusable:
    """A well-formed line that names nothing that can be locked."""

    place: str
    name: str | None
    reason: str
    fix: str


@dataclass(frozen=True)
class UserFiles:
    requirements: tuple[RequirementLine, ...]
    constraints: tuple[RequirementLine, ...]
    indexes: tuple[IndexLine, ...]
    unusable: tuple[Unusable, ...]
    # The names of packages that were left out on purpose.
    skipped: tuple[str, ...]
    pythons: SpecifierSet
    cuda: Release | None
    no_index: bool = False
    formats: tuple[FormatLine, ...] = ()
    # Options that would change what pip installs.
    unfollowed: tuple[Unusable, ...] = ()
