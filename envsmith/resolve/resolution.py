"""Turn requirements into hashed files, with either resolver.

The resolver reads the main index. Every other file is shown to it as an offer, and is read,
confirmed and hashed only once it has been picked.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.model.lock import LockedPackage
from envsmith.model.request import Listing, name_of, with_versions
from envsmith.model.target import Target
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.problem import Resolver, ResolverInput, Unsolvable
from envsmith.resolve.uv_resolver import resolve_with_uv


@dataclass(frozen=True)
class Resolved:
    packages: tuple[LockedPackage, ...]
    # Extras that were asked for and do not exist, as (package, extra).
    unknown_extras: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Resolution:
    supply: Overlay
    resolver: Resolver = resolve_with_uv
    # For its constraints and indexes.
    listing: Listing = field(default_factory=lambda: Listing(()))
    # Pins to keep wherever they still fit.
    preferred: Mapping[str, Version] = field(default_factory=dict)
    # The rest serve `check`, as in Problem.
    has_dependencies: bool = True
    excluded: frozenset[str] = frozenset()
    overrides: tuple[Requirement, ...] = ()
    metadata: Mapping[tuple[str, Version], tuple[str, ...]] = field(default_factory=dict)

    def resolve(
        self,
        target: Target,
        requirements: Iterable[Requirement],
        bounds: Iterable[Requirement] = (),
    ) -> Resolved | Unsolvable:
        wanted = [r for r in requirements if name_of(r) not in self.excluded]
        constraints = [*bounds, *self.listing.constraints]
        supply = self.supply
        if misfit := supply.prepare(wanted, constraints, target):
            return misfit
        while True:
            problem = self._problem(target, wanted, constraints)
            result = self.resolver(problem, supply.suppliers.remote)
            if isinstance(result, Unsolvable):
                if result.lacks_a_project and not self.listing.find_links:
                    supply.suppliers.require_a_real_index(self.listing.extra_indexes)
                if not supply.take_as_source(result.without_wheels, target):
                    return supply.explained(result)
            elif (packages := supply.settle(result.links, problem)) is not None:
                return Resolved(
                    tuple(sorted(packages, key=lambda p: p.name)), result.unknown_extras
                )

    def _problem(
        self, target: Target, wanted: list[Requirement], constraints: list[Requirement]
    ) -> ResolverInput:
        def plain(requirements: Iterable[Requirement]) -> list[Requirement]:
            version_at = self.supply.version_at
            return [with_versions(r, f"=={version_at(r)}") if r.url else r for r in requirements]

        return ResolverInput(
            target,
            plain(wanted),
            plain(constraints),
            self.supply.offers(),
            self.supply.beside_index,
            self.supply.sdists(),
            self.preferred,
            self.listing.extra_indexes,
            self.listing.find_links,
            self.has_dependencies,
            self.excluded,
            plain(self.overrides),
            self.metadata,
        )
