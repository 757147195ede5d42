"""What a resolver is asked, and what it answers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.packages import Sdist
from envsmith.model.target import Target
from envsmith.sources.links import Link
from envsmith.sources.ranged import Remote


@dataclass(frozen=True)
class Offer:
    link: Link
    # Empty until the file has been read, which happens if the resolver picks it.
    requires: tuple[str, ...]

    @property
    def extras(self) -> list[str]:
        return sorted(set(re.findall(r"""extra *== *["']([^"']+)""", "\n".join(self.requires))))

    @property
    def filename(self) -> str:
        """A resolver is shown a wheel that fits any machine, and never opens the real file."""
        return f"{self.link.name.replace('-', '_')}-{self.link.version}-py3-none-any.whl"


@dataclass(frozen=True)
class ResolverInput:
    target: Target
    # None has a URL.
    requirements: Sequence[Requirement]
    constraints: Sequence[Requirement]
    offers: Mapping[str, Sequence[Offer]]
    # The projects whose offers stand beside the index's wheels. The others' replace them.
    beside_index: frozenset[str]
    # Projects that are taken as source, with the matrix's word for what they require.
    sdists: Sequence[Sdist]
    preferred: Mapping[str, Version]
    extra_indexes: Sequence[str] = ()
    find_links: Sequence[str] = ()
    # The rest serve `check`, to judge a set that no installer would accept.
    has_dependencies: bool = True
    excluded: frozenset[str] = frozenset()
    overrides: Sequence[Requirement] = ()
    metadata: Mapping[tuple[str, Version], Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Picked:
    links: tuple[Link, ...]
    # Extras that were asked for and do not exist, as (package, extra).
    unknown_extras: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Unsolvable:
    explanation: str
    # Packages that the resolver passed over because they come only as source.
    without_wheels: tuple[str, ...] = ()

    @property
    def lacks_a_project(self) -> bool:
        """In the words of uv, or of pip."""
        signs = "was not found in the|there (are|is) no versions? of|Could not find a version"
        return bool(re.search(signs, self.explanation))

    def mentions(self, name: str) -> bool:
        # uv's hints name other packages.
        return name in re.findall(r"[\w.-]*\w", self.explanation.partition("hint:")[0].lower())


Resolver = Callable[[ResolverInput, Remote], Picked | Unsolvable]
