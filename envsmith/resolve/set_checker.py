"""Run the checks on each set that the solver tries, as cheaply as the earlier sets allow."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from envsmith.analysis.checker import Checker, CheckReport
from envsmith.analysis.package_set import UNREAD_DEPENDENCIES, Conditions, Site
from envsmith.analysis.system import System
from envsmith.compat.rules import Stack
from envsmith.errors import BrokenError
from envsmith.findings import Finding
from envsmith.model.lock import LockedPackage
from envsmith.resolve.backend import Relaxation
from envsmith.resolve.catalog import Catalog
from envsmith.util.bundled import own_files
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PassedSets:
    """The sets that have passed, in the cache, so that locking one again need not check it.

    A pass depends only on the files' hashes, the conditions, and envsmith's own code and data.
    """

    cache: Cache
    # Whatever else the checks were given.
    inputs: object

    def get(self, packages: Sequence[LockedPackage], conditions: Conditions) -> CheckReport | None:
        """Return an earlier pass, with only its warnings and the driver for its PTX."""
        if verdict := self.cache.recall(Section.VERDICTS, self._key(packages, conditions)):
            findings, driver = verdict
            measured = tuple(map(Finding.from_dict, findings))
            return CheckReport(measured, ptx_driver=Version(driver) if driver else None)
        return None

    def put(
        self, packages: Sequence[LockedPackage], conditions: Conditions, report: CheckReport
    ) -> None:
        findings = [found.to_dict() for found in report.measured]
        driver = report.ptx_driver and str(report.ptx_driver)
        self.cache.keep(Section.VERDICTS, self._key(packages, conditions), [findings, driver])

    def _key(self, packages: Sequence[LockedPackage], conditions: Conditions) -> str:
        files = sorted((p.name, p.version, p.artifact.sha256, p.artifact.source) for p in packages)
        facts = vars(conditions) | {"requested": sorted(conditions.requested)}
        return cache_key(own_files(), files, facts, self.inputs)


class SetChecker:
    """The checks of `envsmith check`, for many sets that share most of their packages."""

    def __init__(
        self,
        catalog: Catalog,
        conditions: Conditions,
        *,
        system: System | None = None,
        passed: PassedSets | None = None,
        unread: frozenset[str] = frozenset(),
    ) -> None:
        """`unread` names packages that belong to every set and whose files are unavailable."""
        self.checker = Checker(catalog.matrix, catalog.remote)
        # Its target is replaced by each set's.
        self.conditions = conditions
        self._state, self._progress = catalog.state, catalog.progress
        self._system, self._passed, self._unread = system, passed, unread
        self._reports: dict[object, CheckReport] = {}
        # Reports that stopped before the imports.
        self._link_failures: dict[object, CheckReport] = {}
        self._sets_seen = 0
        self._did_last_fail_to_link = False
        # For a wheel beside a CUDA, the error that names the libraries that it lacked.
        self._lacking: dict[object, Finding] = {}

    def also_import(self, names: Collection[str]) -> None:
        """Count these among the packages that the user asked for."""
        requested, named = self.conditions.requested, self.conditions.named
        named = tuple(sorted({*named, *names}))
        self.conditions = replace(self.conditions, requested={*requested, *names}, named=named)

    def report(
        self,
        packages: Sequence[LockedPackage],
        stack: Stack,
        relaxation: Relaxation,
        *,
        whole: bool = False,
    ) -> CheckReport:
        """Check a set. Unless `whole`, obey the budget, and perhaps stop at a link error."""
        key = (frozenset(package.artifact for package in packages), stack.target)
        if key in self._reports:
            return self._reports[key]
        if not whole and key in self._link_failures:
            return self._link_failures[key]
        if not whole:
            self._state.require_budget()
        conditions = replace(self.conditions, target=stack.target)
        if self._passed and (known := self._passed.get(packages, conditions)):
            _log.debug("these very files have passed the checks before")
            return known
        self._sets_seen += 1
        again = f", in set {self._sets_seen} of the search" if self._sets_seen > 1 else ""
        self._progress.step(f"Checking the files of {len(packages)} packages{again}")
        unread = self._unread | relaxation.excluded
        if not relaxation.has_dependencies:
            unread |= {UNREAD_DEPENDENCIES}
        site = replace(self.checker.site_of(packages, self._system), unread=unread)
        if not whole and (error := self._still_lacking(packages, stack, site)):
            return CheckReport((error,))
        # Following the imports of another torch takes seconds, and its symbols are at hand.
        if self._did_last_fail_to_link and not whole:
            quick = self.checker.check(site, conditions, follows_imports=False)
            if any(found.severity == "error" for found in quick.measured):
                self._remember_lacking(quick, packages, stack, site)
                self._link_failures[key] = quick
                return quick
        self._state.checks_left -= 1
        report = self._reports[key] = self.checker.check(site, conditions)
        _log.debug("errors in this set: %s", "; ".join(e.message for e in report.errors) or "none")
        self._did_last_fail_to_link = any(e.verdict == "fails" for e in report.extensions)
        self._remember_lacking(report, packages, stack, site)
        if self._passed and not report.errors:
            self._passed.put(packages, conditions, report)
        return report

    def _remember_lacking(
        self, report: CheckReport, packages: Sequence[LockedPackage], stack: Stack, site: Site
    ) -> None:
        artifacts = {package.name: package.artifact for package in packages}
        for error in report.errors:
            if error.cause == "cuda-library-missing" and error.file and error.link:
                owner = site.packages[error.packages[0]]
                library = owner.library(error.file) if error.file in owner.files else None
                # What it needs only through another's library may differ in the next set.
                if library and set(error.link.missing) <= set(library.needs):
                    self._lacking[artifacts[owner.name], stack.cuda] = error

    def _still_lacking(
        self, packages: Sequence[LockedPackage], stack: Stack, site: Site
    ) -> Finding | None:
        """Return an earlier missing-library error if it still holds, with no download of torch."""
        for error in filter(None, (self._lacking.get((p.artifact, stack.cuda)) for p in packages)):
            with suppress(BrokenError):  # The full check reports a wheel that cannot be read.
                self.checker.read_listings(site)
                if error.link and site.by_file_name.keys().isdisjoint(error.link.missing):
                    site.save()
                    return error
        return None
