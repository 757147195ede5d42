"""Run every check on a set of packages."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from envsmith.analysis import rule_check as rules
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Conditions, Site
from envsmith.analysis.sdists import NEEDS_COMPILING
from envsmith.analysis.system import System
from envsmith.analysis.usage import indirect_packages, usage_of
from envsmith.analysis.wheels import locked_package
from envsmith.compat.matrix import Matrix
from envsmith.errors import BrokenError
from envsmith.findings import Finding, by_importance
from envsmith.model.lock import Artifact, LockedPackage
from envsmith.sources.ranged import Remote

if TYPE_CHECKING:
    from envsmith.analysis.binary.link_check import Extension

_PARALLEL_REQUESTS = 8
# Each holds a library's tables in memory.
_PARALLEL_LIBRARIES = 3


@dataclass(frozen=True)
class CheckReport:
    """What the checks found in one set of packages, and what they could not check."""

    # From the packages' own files.
    measured: tuple[Finding, ...]
    # From the matrix and the packages' metadata.
    declared: tuple[Finding, ...] = ()
    extensions: tuple[Extension, ...] = ()
    unchecked: tuple[str, ...] = ()
    # The minimum driver for compiling PTX.
    ptx_driver: Version | None = None
    versions: Mapping[str, Version] = field(default_factory=dict)
    # The packages in use, and those of them that no other of them requires.
    in_use: frozenset[str] = frozenset()
    roots: frozenset[str] = frozenset()

    @property
    def findings(self) -> list[Finding]:
        return by_importance([*self.measured, *self.declared])

    @property
    def errors(self) -> list[Finding]:
        return [found for found in self.findings if found.severity == "error"]

    def to_json(self) -> dict[str, Any]:
        return {"extensions": [vars(e) for e in self.extensions], "unchecked": list(self.unchecked)}


@dataclass
class Checker:
    """Runs the import check, the binary check and the matrix's rules."""

    matrix: Matrix
    remote: Remote
    # A search checks many sets that share most of their packages.
    _packages: dict[Artifact, PackageFiles] = field(default_factory=dict)
    # And another release of a package shares most of its files.
    _by_content: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def site_of(self, locked: Iterable[LockedPackage], system: System | None = None) -> Site:
        packages = {}
        for package in locked:
            key = package.artifact
            packages[key] = self._packages.get(key) or self._open(package)
        self._packages = packages
        return Site({package.name: package for package in packages.values()}, system)

    def _open(self, locked: LockedPackage) -> PackageFiles:
        package = locked_package(locked, self.remote)
        package.by_content = self._by_content if locked.artifact.is_wheel else None
        return package

    def indirect(self, locked: Sequence[LockedPackage], conditions: Conditions) -> frozenset[str]:
        """The packages that a job would use only through another. It reads little but metadata."""
        users = set(conditions.requested) - self.matrix.default_stack
        for package in locked:
            if package.name in users and package.artifact not in self._packages:
                self._packages[package.artifact] = self._open(package)
        site = Site({p.name: self._packages[p.artifact] for p in locked if p.name in users})
        names = (package.name for package in locked)
        try:
            self.read_listings(site)
        except BrokenError:  # The check reports it.
            return frozenset()
        site.save()
        return indirect_packages(names, site.packages.values(), conditions, self.matrix)

    def read_listings(self, site: Site) -> None:
        unread = [package for package in site.packages.values() if "requires" not in package.memo]
        with self._pool(_PARALLEL_REQUESTS) as pool:
            list(pool.map(lambda package: (package.files, package.requirement_lines), unread))

    def check(
        self, site: Site, conditions: Conditions, *, follows_imports: bool = True
    ) -> CheckReport:
        with _without_gc(), self._pool(_PARALLEL_LIBRARIES) as pool:
            try:
                self.read_listings(site)
                return self._check(site, conditions, pool, follows_imports)
            except BrokenError as error:
                reason = f"everything else, since {error.findings[0].packages[0]} cannot be read"
                return CheckReport(error.findings, unchecked=(reason,))
            finally:
                site.save()

    @contextmanager
    def _pool(self, size: int) -> Iterator[ThreadPoolExecutor]:
        pool = ThreadPoolExecutor(size)
        try:
            yield pool
        except BaseException:
            self.remote.cancelled.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            self.remote.cancelled.clear()

    def _check(
        self, site: Site, conditions: Conditions, pool: ThreadPoolExecutor, follows_imports: bool
    ) -> CheckReport:
        # Slow to import, and a lock whose files have passed before needs none of them.
        from envsmith.analysis.binary.link_check import BinaryCheck
        from envsmith.analysis.binary.reader import LibraryReader
        from envsmith.analysis.binary.used_libraries import is_for_torch
        from envsmith.analysis.collisions import find_collisions
        from envsmith.analysis.imports.import_check import ImportCheck, ImportReport

        matrix = self.matrix
        stack = rules.stack_of(site, conditions, matrix)
        usage = usage_of(site, conditions, matrix)
        conditions = replace(conditions, requested={package.name for package in usage.in_use})
        # Libraries are fetched and unpacked on other cores while this one follows the imports.
        libraries = LibraryReader(site, stack, matrix, pool)
        for package in site.packages.values():
            if package in usage.in_use or is_for_torch(package, matrix):
                libraries.start(package.name)
        imports = ImportReport()
        if follows_imports:
            imports = ImportCheck(site, conditions, matrix, libraries.start).run(usage.only_listed)
        selections = libraries.finish()
        binaries = BinaryCheck(site, conditions, matrix)
        for package, selection in selections.items():
            binaries.check_package(package, selection, imports, usage)
        failed = {e.package for e in binaries.extensions if e.verdict == "fails"}
        passed = {e.package for e in binaries.extensions} - failed
        unmet = list(rules.unmet_requirements(site, conditions, matrix))
        about_parts = rules.rules_about_parts(stack, usage, matrix, unmet)
        measured = (
            *binaries.findings,
            *imports.findings,
            *find_collisions(site, binaries.loaded, matrix.binaries),
            *(found for found in about_parts if not _is_repeated(found, imports.findings)),
            *site.findings,
        )
        declared = [
            *rules.host_errors(site, stack, conditions, matrix),
            *rules.broken_rules(site, stack, matrix, passed, unmet),
            *unmet,
        ]
        # A rule or an import that fails says more about the same two packages.
        told = [set(found.packages) for found in (*measured, *declared)]
        unsupported = rules.unsupported_options(site, conditions)
        declared += [found for found in unsupported if set(found.packages) not in told]
        if site.torch_lacks_cuda:  # It is the root of every other error of a GPU package.
            measured = (declared.pop(0), *measured)
        return CheckReport(
            tuple(map(conditions.ignored.applied_to, measured)),
            tuple(
                conditions.ignored.applied_to(f) for f in declared if not _is_repeated(f, measured)
            ),
            tuple(binaries.extensions),
            (
                *site.unchecked,
                *binaries.unchecked,
                *imports.unchecked,
                *self._not_looked_at(site, conditions),
            ),
            max(binaries.drivers, default=None),
            stack.versions,
            frozenset(conditions.requested),
            frozenset(name for name in conditions.requested if not usage.dependents(name)),
        )

    def _not_looked_at(self, site: Site, conditions: Conditions) -> Iterator[str]:
        if not conditions.target.gpus:
            yield "GPU code and the rules about GPUs: no GPU was named"
        if conditions.own and not site.is_installed:
            yield f"the code of {', '.join(conditions.own)}, which the smoke test imports"
        for package in site.packages.values():
            sdist = self.matrix.sdists.get(package.name)
            if not package.is_source:
                continue
            compiles = sdist.compiles if sdist else NEEDS_COMPILING in package.files
            if compiles:
                yield f"{package} is not link-checked: the index has only its source"


def _is_repeated(found: Finding, measured: Iterable[Finding]) -> bool:
    return any(
        other.cause == found.cause
        and other.severity in (found.severity, "error")
        and set(other.packages) == set(found.packages)
        for other in measured
    )


@contextmanager
def _without_gc() -> Iterator[None]:
    """Syntax trees and outlines are millions of objects with no cycles, and imports nest deeply."""
    limit, was_enabled = sys.getrecursionlimit(), gc.isenabled()
    gc.disable()
    sys.setrecursionlimit(max(limit, 4000))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if was_enabled:
            gc.enable()
