"""What uv or pip-compile is asked, and what it answers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.packages import Sdist
from envsmith.model.target import Target
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.failures import Unsolvable
from envsmith.sources.links import Link


@dataclass(frozen=True)
class OverlayFile:
    """A file that is not a wheel of the main index, as a back end is shown it."""

    link: Link
    # Empty until the file has been read, which happens if the back end picks it.
    requires: tuple[str, ...]

    @property
    def extras(self) -> list[str]:
        return sorted(set(re.findall(r"""extra *== *["']([^"']+)""", "\n".join(self.requires))))

    @property
    def filename(self) -> str:
        """The back end sees a wheel that fits any machine, and never opens the real file."""
        return f"{self.link.name.replace('-', '_')}-{self.link.version}-py3-none-any.whl"


@dataclass(frozen=True)
class Relaxation:
    """What to overlook, so that `check` can judge a set that no installer would accept."""

    has_dependencies: bool = True
    excluded: frozenset[str] = frozenset()
    overrides: tuple[Requirement, ...] = ()
    # Requirements to use in place of those that these releases declare.
    metadata: Mapping[tuple[str, Version], tuple[str, ...]] = field(default_factory=dict)
    # Overlook the files that were uploaded after this. Only uv can.
    as_of: datetime | None = None


@dataclass(frozen=True)
class ResolverInput:
    """One question to a back end. None of its requirements has a URL."""

    target: Target
    requirements: Sequence[Requirement]
    constraints: Sequence[Requirement]
    files: Mapping[str, Sequence[OverlayFile]]
    # The projects whose `files` stand beside the index's wheels. The others' replace them.
    beside_index: frozenset[str]
    # Projects that are taken as source, with the matrix's word for what they require.
    sdists: Sequence[Sdist]
    preferred: Mapping[str, Version]
    extra_indexes: Sequence[str]
    find_links: Sequence[str]
    relaxation: Relaxation


@dataclass(frozen=True)
class Picked:
    """The file that a back end chose for each package."""

    links: tuple[Link, ...]
    # Extras that were asked for and do not exist, as (package, extra).
    unknown_extras: tuple[tuple[str, str], ...]
    # The ranges whose newest release it could not take, perhaps for lack of a wheel.
    skipped: tuple[Requirement, ...] = ()
    # For each dependency, the first release that was seen to need it.
    needed_by: Mapping[str, tuple[str, str]] = field(default_factory=dict)


ResolverBackend = Callable[[ResolverInput, Catalog], Picked | Unsolvable]
