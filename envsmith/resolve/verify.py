"""Check each resolution's own files, and find the bounds that get away from a fault."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.analysis.checker import Checker, CheckReport
from envsmith.analysis.package_set import Conditions, Site
from envsmith.analysis.system import System
from envsmith.compat.rules import Stack
from envsmith.errors import BrokenError
from envsmith.findings import Finding
from envsmith.model.lock import LockedPackage
from envsmith.resolve.passed_sets import Verdicts
from envsmith.util.progress import Progress

_IMPORT_FAULT = "package-api-mismatch"
# Only a few releases in a row link against any one torch, so none may be stepped over.
_MOST_STEPS_DOWN = 8
_NUMPY_1 = Requirement("numpy<2")


class SearchTooLongError(Exception):
    pass


@dataclass
class Inspector:
    checker: Checker
    # Its target is replaced by each resolution's.
    conditions: Conditions
    progress: Progress
    system: System | None = None
    # Where the verdicts on sets that passed are kept, if they are.
    verdicts: Verdicts | None = None
    # Packages that belong to the set, and whose files cannot be had.
    unread: frozenset[str] = frozenset()
    checks_left: int = 60
    deadline: float | None = None
    _reports: dict[object, CheckReport] = field(default_factory=dict)
    _releases: dict[str, list[Version]] = field(default_factory=dict)
    _has_met_binary_fault: bool = False
    # For each import fault and the versions that had it, the bound that was found by halving.
    _ways_out: dict[object, Requirement] = field(default_factory=dict)
    # For a wheel beside a CUDA, the fault that names the libraries that it lacked.
    _missing: dict[object, Finding] = field(default_factory=dict)

    def report(
        self, packages: Sequence[LockedPackage], stack: Stack, *, whole: bool = False
    ) -> CheckReport:
        """Unless `whole`, it may stop at a binary fault."""
        key = (frozenset(package.artifact for package in packages), stack.target)
        if key in self._reports:
            return self._reports[key]
        if not whole:
            self.require_time()
        conditions = replace(self.conditions, target=stack.target)
        if self.verdicts and (known := self.verdicts.get(packages, conditions)):
            return known
        again = f", in set {len(self._reports) + 1} of the search" if self._reports else ""
        self.progress.step(f"Checking the files of {len(packages)} packages{again}")
        site = replace(self.checker.site_of(packages, self.system), unread=self.unread)
        if not whole and (fault := self._still_missing(packages, stack, site)):
            return CheckReport((fault,))
        # Following the imports of another torch takes seconds, and its symbols are at hand.
        if self._has_met_binary_fault and not whole:
            quick = self.checker.check(site, conditions, follows_imports=False)
            if any(found.severity == "error" for found in quick.measured):
                self._remember_missing(quick, packages, stack, site)
                return quick
        self.checks_left -= 1
        report = self.checker.check(site, conditions)
        self._has_met_binary_fault = any(e.verdict == "fails" for e in report.extensions)
        self._reports[key] = report
        self._remember_missing(report, packages, stack, site)
        if self.verdicts and not report.errors:
            self.verdicts.put(packages, conditions, report)
        return report

    def _remember_missing(
        self, report: CheckReport, packages: Sequence[LockedPackage], stack: Stack, site: Site
    ) -> None:
        artifacts = {package.name: package.artifact for package in packages}
        for fault in report.errors:
            if fault.cause == "cuda-library-missing" and fault.file:
                owner = site.packages[fault.packages[0]]
                library = owner.library(fault.file) if fault.file in owner.files else None
                # What it needs only through another's library may differ in the next set.
                if library and set(fault.evidence) <= set(library.needs):
                    self._missing[artifacts[owner.name], stack.cuda] = fault

    def _still_missing(
        self, packages: Sequence[LockedPackage], stack: Stack, site: Site
    ) -> Finding | None:
        """The wheels' lists of files settle this, and another torch's libraries are gigabytes."""
        for fault in filter(None, (self._missing.get((p.artifact, stack.cuda)) for p in packages)):
            with suppress(BrokenError):  # The full check reports a wheel that cannot be read.
                self.checker.read_listings(site)
                if site.by_file_name.keys().isdisjoint(fault.evidence):
                    site.save()
                    return fault
        return None

    def require_time(self) -> None:
        if self.checks_left <= 0 or (self.deadline and time.monotonic() > self.deadline):
            raise SearchTooLongError

    def releases(self, name: str) -> list[Version]:
        """Oldest first."""
        from envsmith.sources.index_client import released_links

        if name not in self._releases:
            links = released_links(self.checker.remote.client, name)
            is_described = name in self.checker.matrix.sdists
            versions = {link.version for link in links if link.is_wheel or is_described}
            self._releases[name] = sorted(versions)
        return self._releases[name]

    def escapes(
        self,
        fault: Finding,
        stack: Stack,
        fixed: Collection[str],
        errors_under: Callable[[Requirement], list[Finding] | None],
    ) -> Iterator[Requirement]:
        """Bounds under which the fault is gone. `errors_under` gives None if none resolves."""

        def persists(bound: Requirement) -> bool | None:
            errors = errors_under(bound)
            return None if errors is None else any(is_same_fault(fault, other) for other in errors)

        names = [name for name in fault.packages if name not in fixed and name in stack.versions]
        # Most import faults come back beside each torch that is tried.
        versions = tuple((name, stack.versions.get(name)) for name in fault.packages)
        key = (*fault.evidence[-1:], versions)
        known = self._ways_out.get(key)
        if known and known.name in names and persists(known) is False:
            yield known
        # If the supplier is as new as can be, it has dropped the name; else it has yet to gain it.
        if fault.cause == _IMPORT_FAULT and len(names) > 1:
            is_newest = self.releases(names[1])[-1:] <= [stack.versions[names[1]]]
            names[:2] = names[1::-1] if is_newest else names[:2]
        for name in names:
            newer = Requirement(f"{name}>{stack.versions[name]}")
            if self.releases(name)[-1:] > [stack.versions[name]] and persists(newer) is False:
                yield newer
        if fault.cause == "numpy-abi-mismatch":
            # The last numpy 1 is too many releases down to walk to.
            if "numpy" in names and persists(_NUMPY_1) is False:
                yield _NUMPY_1
            return
        for name in names:
            older = (v for v in reversed(self.releases(name)) if v < stack.versions[name])
            bounds = [Requirement(f"{name}<={version}") for version in older]
            search = _by_halves if fault.cause == _IMPORT_FAULT else _one_by_one
            if bound := search(bounds, persists):
                if search is _by_halves:
                    self._ways_out.setdefault(key, bound)
                yield bound


def is_same_fault(one: Finding, other: Finding) -> bool:
    if one.cause != _IMPORT_FAULT:
        return other.cause != _IMPORT_FAULT and one.packages[:1] == other.packages[:1]
    return (one.cause, one.evidence[-1:]) == (other.cause, other.evidence[-1:])


def _one_by_one(
    bounds: list[Requirement], persists: Callable[[Requirement], bool | None]
) -> Requirement | None:
    for bound in bounds[:_MOST_STEPS_DOWN]:
        if not (answer := persists(bound)):
            return None if answer is None else bound
    return None


def _by_halves(
    bounds: list[Requirement], persists: Callable[[Requirement], bool | None]
) -> Requirement | None:
    """The first bound without the fault. It is usually near, so the steps start small."""
    failing, beyond, found, step = -1, len(bounds), None, 1
    while failing + 1 < beyond:
        has_passed_it = beyond < len(bounds)
        position = (failing + beyond) // 2 if has_passed_it else min(failing + step, beyond - 1)
        answer = persists(bounds[position])
        if answer:
            failing, step = position, step * 2
        else:
            beyond, found = position, found if answer is None else bounds[position]
    return found
