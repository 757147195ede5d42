"""Complete a user's requirements into a set, as `lock` would, while their own pins stand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from envsmith.analysis.rule_check import requirement_lines
from envsmith.compat.rules import Stack
from envsmith.errors import BrokenError
from envsmith.findings import Finding, finding
from envsmith.model.request import Request, name_of, pinned_version, with_versions
from envsmith.model.target import Target
from envsmith.resolve.candidates import find_candidates
from envsmith.resolve.failures import Unsolvable
from envsmith.resolve.named import Goal, NamedPackages
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolved, Resolver
from envsmith.resolve.solver import OnErrors, Policy, Solution, Solver
from envsmith.resolve.state import SearchTooLongError

_MOST_TORCHES = 12


@dataclass(frozen=True)
class CompletedPins:
    """The least broken set with the user's requirements."""

    solution: Solution
    # What the resolver has against them.
    complaints: tuple[Finding, ...]
    # It excludes the packages that could not be had.
    resolver: Resolver
    has_dependencies: bool


@dataclass(frozen=True)
class PinSolver:
    """The solver as `check -r` uses it, for one target."""

    solver: Solver
    # Its `required` is ignored.
    request: Request
    target: Target

    def complete(self, requirements: Sequence[Requirement], resolver: Resolver) -> CompletedPins:
        resolver, listed, complaints = self._listed_alone(requirements, resolver)
        pinned = {name_of(r) for r in requirements if r.url or pinned_version(r)}
        pins = {p.name: p.version for p in listed.packages if p.name in pinned}
        bare, first = Stack(self.target, None, {}), None
        # Give up as little of the packages' metadata as it takes for the pins to stand.
        for changes in self._relaxations(requirements, listed, pins):
            relaxed, result = self._without_sdists(requirements, resolver.relaxed(**changes))
            resolver = resolver.relaxed(excluded=relaxed.relaxation.excluded)
            if isinstance(result, Resolved):
                torch = self.solver.stack_of(result, bare).versions.get("torch")
                named = NamedPackages(Request(required=tuple(requirements)), relaxed)
                goal = Goal() if "torch" in pinned else named.goal_of(result.packages, self.target)
                best = self._least_broken(requirements, relaxed, torch, goal)
                solution = best or self.solver.judge(result, bare, relaxed)
                return CompletedPins(solution, tuple(complaints), resolver, has_dependencies=True)
            first = first or result
        assert first
        conflict = finding(
            "requirement-conflict",
            f"the dependencies of the listed packages cannot be installed: {first.reason}",
            packages=filter(first.mentions, pins),
            evidence=first.evidence,
        )
        solution = self.solver.judge(listed, bare, resolver.relaxed(has_dependencies=False))
        return CompletedPins(solution, (*complaints, conflict), resolver, has_dependencies=False)

    def _least_broken(
        self,
        requirements: Sequence[Requirement],
        resolver: Resolver,
        newest: Version | None,
        goal: Goal,
    ) -> Solution | None:
        """Return the first set with no error in torch, or else improve the least broken one."""
        quick = Policy(OnErrors.LEAST_BROKEN_OF_THIS_TORCH, names_rules=True)
        *torches, bare = self.starts(requirements, newest, resolver.overlay, goal)
        doomed = [start for start in torches if self._is_doomed(start, requirements, resolver)]
        broken: dict[int, Solution] = {}
        starts = [*torches, bare]
        with suppress(SearchTooLongError):
            # Those cannot be the first answer, so they are only tried if there is none.
            for start in (*(s for s in torches if s not in doomed), *doomed, bare):
                result = self.solver.solve(requirements, start, resolver, quick)
                if not isinstance(result, Solution):
                    continue
                if not any("torch" in error.packages for error in result.report.errors):
                    return result
                broken[starts.index(start)] = result
        if not broken:
            return None
        best = min(sorted(broken), key=lambda position: len(broken[position].report.errors))
        thorough = replace(quick, on_errors=OnErrors.LEAST_BROKEN)
        with suppress(SearchTooLongError):
            result = self.solver.solve(requirements, starts[best], resolver, thorough)
            if isinstance(result, Solution):
                return result
        return broken[best]

    def _is_doomed(
        self, start: Stack, requirements: Sequence[Requirement], resolver: Resolver
    ) -> bool:
        """Whether the rules say that a pin has an error with this torch, whatever else is used."""
        included = (r for r in requirements if name_of(r) not in resolver.relaxation.excluded)
        pins = {name_of(r): v for r in included if (v := pinned_version(r)) and not v.local}
        known = replace(start, versions={**pins, **start.versions})
        ignored = self.solver.checks.conditions.ignored
        return any(
            rule.severity == "error"
            and ("torch" in rule.when or rule.cause == "cuda-library-missing")
            and not (rule.uses or ignored.covers(rule.cause, [*rule.when, "torch"]))
            and rule.holds(known)
            for rule in self.solver.matrix.conflicts
        )

    def starts(
        self,
        requirements: Sequence[Requirement],
        newest: Version | None,
        overlay: Overlay,
        goal: Goal | None = None,
    ) -> Iterator[Stack]:
        """Yield each torch that `lock` would try, unless it is pinned; then a start with none."""
        named = [requirement for requirement in requirements if name_of(requirement) == "torch"]
        if newest and not any(r.url or pinned_version(r) for r in named):
            allowed = [s for s in self.torches(overlay, named) if s.versions["torch"] <= newest]
            if goal:
                allowed.sort(key=lambda start: not goal.admits(start.versions["torch"]))
            yield from allowed[:_MOST_TORCHES]
        yield Stack(self.target, None, {}, nvcc=self.solver.checks.conditions.nvcc)

    def torches(self, overlay: Overlay, named: Sequence[Requirement] = ()) -> list[Stack]:
        """List the torch builds that run on the target, best first."""
        request = replace(
            self.request, required=tuple(named), python=self.target.python, glibc=self.target.glibc
        )
        found = find_candidates(request, self.solver.matrix, self.solver.catalog.remote.sources)
        if isinstance(found, Finding):
            return []
        nvcc = self.solver.checks.conditions.nvcc
        return [
            replace(candidate.stack, nvcc=nvcc, elsewhere=overlay.from_pytorch)
            for candidate in found
            if candidate.build.variant == overlay.variant
        ]

    def _listed_alone(
        self, requirements: Sequence[Requirement], resolver: Resolver
    ) -> tuple[Resolver, Resolved, list[Finding]]:
        """Resolve without dependencies. Report each package that the index lacks, and go on."""
        complaints: list[Finding] = []
        resolver = resolver.relaxed(has_dependencies=False)
        while True:
            resolver, result = self._without_sdists(requirements, resolver)
            if isinstance(result, Resolved):
                return resolver.relaxed(has_dependencies=True), result, complaints
            complaints.append(self._not_on_the_index(result, requirements))
            excluded = resolver.relaxation.excluded
            names = set(complaints[-1].packages) - excluded
            if not names or "torch" in names:
                raise BrokenError(*complaints)
            resolver = resolver.relaxed(excluded=excluded | names)

    def _without_sdists(
        self, requirements: Sequence[Requirement], resolver: Resolver
    ) -> tuple[Resolver, Resolved | Unsolvable]:
        """Resolve, and exclude each package with neither a wheel nor an sdist that can be read."""
        while True:
            result, excluded = (
                resolver.resolve(self.target, requirements),
                resolver.relaxation.excluded,
            )
            if isinstance(result, Resolved):
                return resolver, result
            names = set(result.without_wheels) - excluded - {"torch"}
            if not names:
                return resolver, result
            resolver = resolver.relaxed(excluded=excluded | names)

    def _not_on_the_index(self, result: Unsolvable, requirements: Sequence[Requirement]) -> Finding:
        blamed = [r for r in requirements if result.mentions(name_of(r))]
        return finding(
            "requirement-conflict",
            f"nothing on the index meets {' and '.join(map(str, blamed)) or 'these requirements'} "
            f"for Python {self.target.python} and glibc {self.target.glibc}",
            packages=dict.fromkeys(map(name_of, blamed)),
            evidence=result.evidence,
        )

    def _relaxations(
        self, requirements: Sequence[Requirement], listed: Resolved, pins: dict[str, Version]
    ) -> Iterator[dict[str, object]]:
        yield {}
        yield {"metadata": dict(self._loosened(listed, pins))}
        yield {"overrides": tuple(r for r in requirements if name_of(r) in pins)}

    def _loosened(
        self, listed: Resolved, pins: dict[str, Version]
    ) -> Iterator[tuple[tuple[str, Version], tuple[str, ...]]]:
        """Each pinned package's requirements, less the bounds that exclude another pin."""
        checker = self.solver.checks.checker
        site = checker.site_of(p for p in listed.packages if p.name in pins)
        checker.read_listings(site)
        for package in site.packages.values():
            lines = requirement_lines(package, self.solver.matrix)
            loosened = tuple(_without_conflict(line, pins) for line in lines)
            if loosened != tuple(lines):
                yield (package.name, package.version), loosened
        site.save()


def _without_conflict(line: str, pins: dict[str, Version]) -> str:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return line
    pin = pins.get(name_of(requirement))
    if pin is None or requirement.specifier.contains(pin, prereleases=True):
        return line
    return str(with_versions(requirement, ""))
