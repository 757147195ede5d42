"""Which packages of a set are in use. Only what those reach can be an error."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from envsmith.analysis.imports.finder import mentions
from envsmith.analysis.imports.project import project_imports
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Conditions, Site
from envsmith.compat.matrix import Matrix
from envsmith.model.request import Listing, Request, apt_name, name_of

# A list that has this share of its packages' dependencies was written by a resolver.
_SHARE_IN_A_FREEZE = 0.9
_FEWEST_IN_A_FREEZE = 10
_SHARE_THAT_A_PROJECT_IMPORTS = 0.25


@dataclass(frozen=True)
class Usage:
    """The requested packages of a set, by how sure it is that a job imports them."""

    in_use: tuple[PackageFiles, ...]
    # Listed in a file, with no sign that anything imports them.
    only_listed: tuple[PackageFiles, ...]

    def dependents(self, name: str) -> list[PackageFiles]:
        """The packages in use that require this one."""
        return [package for package, required in self._required.items() if name in required]

    @cached_property
    def _required(self) -> dict[PackageFiles, set[str]]:
        return {package: _required_by([package]) for package in self.in_use}

    def is_imported_by_a_dependent(self, package: PackageFiles) -> bool:
        """Anywhere in its source: frameworks import most of their dependencies in functions."""
        modules = sorted(top for top in package.top_level if top.isidentifier())
        return any(
            mentions(user, module, rf"(?m)^\s*(from|import) {module}\b")
            for user in self.dependents(package.name)
            for module in modules
        )

    def users_of(self, name: str, words: Collection[str]) -> Iterator[PackageFiles]:
        """The dependents of a package whose source has one of these names of its."""
        for user in self.dependents(name):
            if any(mentions(user, word, rf"\b{re.escape(word)}\b") for word in words):
                yield user


def for_request(conditions: Conditions, request: Request) -> Conditions:
    """Add what a request shows of the packages' use: its --with, and the code beside its files."""
    listing = request.listing or Listing(())
    places = [conditions.code] if conditions.code else listing.code_folders
    return replace(
        conditions,
        named=tuple(sorted(map(name_of, request.required))),
        project_imports=project_imports(places) if request.listing else (),
        apt_packages=tuple(map(apt_name, request.apt)),
        own=listing.own_packages,
        overridden=tuple(map(name_of, listing.overrides)),
    )


def usage_of(site: Site, conditions: Conditions, matrix: Matrix) -> Usage:
    requested = [p for name, p in sorted(site.packages.items()) if name in conditions.requested]
    certain = {*conditions.named, *matrix.default_stack, *matrix.profiles}
    unused = _unused(requested, site, conditions) - certain
    return Usage(
        tuple(package for package in requested if package.name not in unused),
        tuple(package for package in requested if package.name in unused),
    )


def _unused(requested: list[PackageFiles], site: Site, conditions: Conditions) -> set[str]:
    names = {package.name for package in requested}
    needed = _required_by(requested) & site.packages.keys()
    roots = names - needed
    words = set(conditions.project_imports)
    imported = {p.name for p in requested if words and words & {*p.top_level, *p.scripts}}
    # Code that imports few of them belongs to another project.
    if len(imported) >= max(1, _SHARE_THAT_A_PROJECT_IMPORTS * len(roots)):
        return names - imported
    is_freeze = len(needed & names) >= max(_SHARE_IN_A_FREEZE * len(needed), _FEWEST_IN_A_FREEZE)
    return needed if is_freeze else set()


def indirect_packages(
    names: Iterable[str], requested: Iterable[PackageFiles], conditions: Conditions, matrix: Matrix
) -> frozenset[str]:
    """Those of `names` that a job uses through another package, and not by itself."""
    brought = _required_by(p for p in requested if p.name not in matrix.default_stack)
    direct = (set(conditions.requested) - brought).union(conditions.named)
    return frozenset(names) - direct


def _required_by(packages: Iterable[PackageFiles]) -> set[str]:
    return {name_of(requirement) for package in packages for requirement in package.requires}
