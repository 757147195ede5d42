"""The smallest change that mends an installed environment, found as for a requirements file.

The solver resolves against the index. Whatever it leaves in place is judged by the installed files,
so a change that passes here also passes `check --env` once it is made.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from envsmith.analysis.checker import Checker, CheckReport
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Conditions, Site, is_placeholder
from envsmith.analysis.rule_check import stack_of
from envsmith.analysis.system import System
from envsmith.check.fix_search import Fix, FixSearch
from envsmith.check.pins import CompletedPins, PinSolver
from envsmith.check.result import CheckResult
from envsmith.model.lock import LockedPackage
from envsmith.model.request import Listing, cuda_in_tag, name_of, public
from envsmith.resolve.catalog import Catalog, in_parallel
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolved, Resolver
from envsmith.resolve.set_checker import SetChecker
from envsmith.resolve.solver import Solution, Solver
from envsmith.sources.links import usable

_CONFLICT = "requirement-conflict"


@dataclass(kw_only=True)
class _ChangedEnvironment(Checker):
    """Checks the environment as it would be with a set's other releases installed over it."""

    installed: Site
    # Those whose installed build is at fault, so that the same release may be the cure.
    wrong_builds: frozenset[str]
    # The messages of the conflicts that it has already.
    conflicts: frozenset[str]

    def changes(self, locked: Iterable[LockedPackage]) -> list[LockedPackage]:
        old, new = self.installed.packages, {package.name: package for package in locked}
        moved = {
            n for n, p in new.items() if n not in old or public(p.version) != public(old[n].version)
        }
        # These are compiled for one torch, and their versions do not say which.
        rebuilt = self.matrix.prebuilt.keys() if "torch" in moved else ()
        return [p for name, p in new.items() if name in {*moved, *rebuilt, *self.wrong_builds}]

    def site_of(self, locked: Iterable[LockedPackage], system: System | None = None) -> Site:
        new, old = super().site_of(self.changes(locked)).packages, self.installed.packages
        for package in new.values():
            package.root = next(iter(old.values())).root
        kept = tuple(f for f in self.installed.findings if new.keys().isdisjoint(f.packages))
        return replace(self.installed, packages={**old, **new}, findings=kept)

    def check(
        self, site: Site, conditions: Conditions, *, follows_imports: bool = True
    ) -> CheckReport:
        """A conflict is only a warning once installed, but a repair must not bring a new one."""
        whole = replace(site, unread=frozenset())
        report = super().check(whole, conditions, follows_imports=follows_imports)
        declared = tuple(
            replace(found, severity="error")
            if found.cause == _CONFLICT and found.message not in self.conflicts
            else found
            for found in report.declared
        )
        return replace(report, declared=declared)


class _RepairSearch(FixSearch):
    """Only the blamed packages and torch are pinned. The others move if they must, and count."""

    environment: _ChangedEnvironment
    spares_torch = True

    def run(self) -> None:
        # Adding what is missing, or installing a release again, may be enough.
        if not self._try({}):
            super().run()

    def _change_in(self, solution: Solution, ranges: Mapping[str, str]) -> list[LockedPackage]:
        """The solver also moves and adds packages to avoid warnings, so try doing without that."""
        solver, chosen = self._pins.solver, solution.stack.versions
        pins = [
            Requirement(f"{r.name}=={chosen[r.name]}") if r.specifier else r
            for r in self._requirements
        ]
        undeclared = {rule.needs for rule in solver.matrix.undeclared} & chosen.keys()
        for added in ([], *([Requirement(name)] for name in sorted(undeclared - self._old.keys()))):
            plain = self._resolver.resolve(self._pins.target, [*pins, *added])
            if isinstance(plain, Resolved):
                judged = solver.judge(plain, solution.stack, self._resolver)
                if not judged.report.errors:
                    return self.environment.changes(judged.packages)
        return self.environment.changes(solution.packages)

    def _compiled_in(self, solution: Solution, change: Sequence[LockedPackage]) -> list[str]:
        prebuilt = self._pins.solver.matrix.prebuilt
        return [p.name for p in change if p.name in prebuilt and not p.artifact.is_wheel]


def find_repair(site: Site, checked: CheckResult, seconds: float) -> Fix:
    subject, errors = checked.subject, checked.errors
    matrix, context, conditions = subject.matrix, subject.context, subject.conditions
    catalog = Catalog(context.remote, matrix, context.progress)
    packages = {name: p for name, p in site.packages.items() if not is_placeholder(name)}
    blamed = {name for error in errors for name in error.packages}
    torch = packages.get("torch")
    variant = cuda_in_tag(torch.version.local) if torch and "pytorch" in context.sources else None
    overlay = Overlay(catalog, variant, is_like_pip=True)
    wrong_builds = _wrong_builds(packages, checked)

    def is_movable(package: PackageFiles) -> bool:
        """A nightly, a checkout or a withdrawn release stays as it is."""
        if package.version.local and package.name in overlay.from_pytorch:
            return True
        is_another_build = package.name in {*wrong_builds, *matrix.prebuilt}
        version = public(package.version) if is_another_build else package.version
        links = usable(catalog.listed(package.name, ()), conditions.target)
        link = next((link for link in links if link.version == version), None)
        if link is None or package.name in blamed:
            return link is not None
        return not link.is_yanked and (link.is_wheel or package.name in matrix.sdists)

    answers = zip(packages, in_parallel(is_movable, packages.values()), strict=True)
    fixed = frozenset(name for name, can_move in answers if not can_move)
    versions = {name: public(package.version) for name, package in packages.items()}
    needs = {name: _binding(p, site, blamed, conditions) for name, p in packages.items()}
    constraints = (Requirement(f"{r.name}{r.specifier}") for name in fixed for r in needs[name])
    resolver = Resolver(
        overlay,
        listing=Listing((), constraints=tuple(r for r in constraints if r.specifier)),
        preferred=versions,
    ).relaxed(
        excluded=fixed,
        metadata={
            (name, package.version): tuple(map(str, needs[name]))
            for name, package in packages.items()
            # conda's torch has the same version as the index's, and needs none of NVIDIA's wheels.
            if name == "torch"
            or needs[name] != list(filter(conditions.target.admits, package.requires))
            if name not in {*wrong_builds, *fixed}
        },
    )
    checks = SetChecker(catalog, replace(conditions, is_installed_by_pip=True))
    conflicts = frozenset(found.message for found in checked.findings if found.cause == _CONFLICT)
    checks.checker = environment = _ChangedEnvironment(
        matrix, context.remote, installed=site, wrong_builds=wrong_builds, conflicts=conflicts
    )
    pinned = {*blamed, "torch"} - fixed
    requirements = [Requirement(f"{n}=={v}" if n in pinned else n) for n, v in versions.items()]
    broken = CompletedPins(Solution((), stack_of(site, conditions, matrix), ()), (), resolver, True)
    pins = PinSolver(Solver(catalog, checks), subject.request, conditions.target)
    search = _RepairSearch(pins, requirements, broken, errors)
    search.environment = environment
    return search.best_within(seconds)


def _wrong_builds(packages: Mapping[str, PackageFiles], checked: CheckResult) -> frozenset[str]:
    matrix, errors = checked.subject.matrix, checked.errors
    blamed = {name for error in errors for name in error.packages}
    damaged = {n for f in checked.findings if f.cause == "package-damaged" for n in f.packages}
    unlinked = {e.package for e in checked.extensions if e.verdict == "fails"}
    wrong = (blamed & unlinked & matrix.prebuilt.keys()) | damaged
    if any(error.cause == "cpu-only-torch" for error in errors):
        wrong |= {"torch", *matrix.follow_torch}
    return frozenset(wrong & packages.keys())


def _binding(
    package: PackageFiles, site: Site, blamed: set[str], conditions: Conditions
) -> list[Requirement]:
    """Its requirements, less those that are unmet already and have no part in an error."""

    def binds(requirement: Requirement) -> bool:
        other = site.packages.get(name_of(requirement))
        is_met = other and requirement.specifier.contains(other.version, prereleases=True)
        has_a_part = package.name in blamed and (other is None or other.name in blamed)
        return bool(is_met or has_a_part) and conditions.target.admits(requirement)

    return list(filter(binds, package.requires))
