"""Complete a user's requirements into a set, as `lock` would, while their own pins stand."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from envsmith.analysis.package_set import UNREAD_DEPENDENCIES
from envsmith.analysis.rule_check import requirement_lines
from envsmith.compat.matrix import Matrix
from envsmith.compat.rules import Stack
from envsmith.errors import BrokenError
from envsmith.findings import Finding, finding
from envsmith.model.request import Request, name_of, pinned_version, with_versions
from envsmith.model.target import Target
from envsmith.resolve.candidates import find_candidates
from envsmith.resolve.problem import Unsolvable
from envsmith.resolve.resolution import Resolution, Resolved
from envsmith.resolve.search import Search, Solution, stack_of
from envsmith.resolve.verify import Inspector, SearchTooLongError

_MOST_TORCHES = 12


@dataclass
class PinSet:
    # Its `required` is ignored.
    request: Request
    target: Target
    matrix: Matrix
    engine: Resolution
    inspector: Inspector

    def complete(self, requirements: Sequence[Requirement]) -> tuple[Solution, list[Finding]]:
        """The least broken set with these requirements, and what the resolver has against it."""
        listed, complaints = self._listed(requirements)
        engine, resolved, more = self._resolvable(requirements, listed)
        complaints += more
        stack = stack_of(resolved.packages, Stack(self.target, None, {}), self.matrix)
        starts = self.starts(requirements, stack.versions.get("torch"))
        best = self._least_broken(requirements, engine, starts) if engine.has_dependencies else None
        if best is None:
            report = self.inspector.report(resolved.packages, stack, whole=True)
            best = Solution(resolved.packages, stack, resolved.unknown_extras, report=report)
        return best, complaints

    def _least_broken(
        self, requirements: Sequence[Requirement], engine: Resolution, starts: Iterator[Stack]
    ) -> Solution | None:
        """The first set whose torch is sound. If none is, only the best is worth mending."""
        best: Solution | None = None
        resume: Search | None = None
        with suppress(SearchTooLongError):
            for start in starts:
                search = self.search(start, engine, is_tolerant=True)
                search.has_other_torches = True
                result = search.solve(requirements, explain=True)
                if not isinstance(result, Solution):
                    continue
                if not any("torch" in error.packages for error in result.report.errors):
                    return result
                if best is None or len(result.report.errors) < len(best.report.errors):
                    best, resume = result, search
            if resume:
                resume.has_other_torches = False
                result = resume.solve(requirements, explain=True)
                best = result if isinstance(result, Solution) else best
        return best

    def search(self, start: Stack, engine: Resolution, *, is_tolerant: bool) -> Search:
        return Search(
            engine,
            self.matrix,
            start,
            self.inspector,
            is_tolerant=is_tolerant,
            completes_pins=False,
        )

    def starts(
        self, requirements: Sequence[Requirement], newest: Version | None
    ) -> Iterator[Stack]:
        """Each torch that `lock` would try, unless the user has chosen; then the resolver's own."""
        named = [requirement for requirement in requirements if name_of(requirement) == "torch"]
        if newest and not any(r.url or pinned_version(r) for r in named):
            yield from [s for s in self.torches(named) if s.versions["torch"] <= newest][
                :_MOST_TORCHES
            ]
        yield Stack(self.target, None, {}, nvcc=self.inspector.conditions.nvcc)

    def torches(self, named: Sequence[Requirement] = ()) -> list[Stack]:
        """Those that serve the target, best first."""
        request = replace(
            self.request, required=tuple(named), python=self.target.python, glibc=self.target.glibc
        )
        found = find_candidates(request, self.matrix, self.inspector.checker.remote.sources)
        supply, nvcc = self.engine.supply, self.inspector.conditions.nvcc
        return [
            replace(candidate.stack, nvcc=nvcc, elsewhere=supply.followers)
            for candidate in (found if isinstance(found, list) else [])
            if candidate.build.variant == supply.variant
        ]

    def _listed(self, requirements: Sequence[Requirement]) -> tuple[Resolved, list[Finding]]:
        """The listed packages alone. One that is not on offer is reported, and the rest go on."""
        complaints: list[Finding] = []
        while True:
            listed = replace(self.engine, has_dependencies=False).resolve(self.target, requirements)
            if isinstance(listed, Resolved):
                return listed, complaints
            if self._make_way(listed):
                continue
            complaints.append(self._not_on_offer(listed, requirements))
            names = set(complaints[-1].packages) - self.engine.excluded
            if not names or "torch" in names:
                raise BrokenError(*complaints)
            self._set_aside(names)

    def _set_aside(self, names: set[str]) -> None:
        self.engine = replace(self.engine, excluded=self.engine.excluded | names)
        self.inspector.unread |= names

    def _make_way(self, result: Unsolvable) -> bool:
        """Set aside each package that has neither a wheel nor an sdist that can be read."""
        names = set(result.without_wheels) - self.engine.excluded - {"torch"}
        self._set_aside(names)
        return bool(names)

    def _not_on_offer(self, result: Unsolvable, requirements: Sequence[Requirement]) -> Finding:
        blamed = [r for r in requirements if result.mentions(name_of(r))]
        return finding(
            "requirement-conflict",
            f"nothing on the index meets {' and '.join(map(str, blamed)) or 'these requirements'} "
            f"for Python {self.target.python} and glibc {self.target.glibc}",
            packages=dict.fromkeys(map(name_of, blamed)),
            evidence=result.explanation.splitlines(),
        )

    def _resolvable(
        self, requirements: Sequence[Requirement], listed: Resolved
    ) -> tuple[Resolution, Resolved, list[Finding]]:
        """Give up as little of the packages' metadata as it takes for the pins to stand."""
        pinned = {name_of(r) for r in requirements if r.url or pinned_version(r)}
        pins = {p.name: p.version for p in listed.packages if p.name in pinned}
        first: Unsolvable | None = None
        attempts: tuple[Callable[[], Resolution], ...] = (
            lambda: self.engine,
            lambda: replace(self.engine, metadata=dict(self._loosened(listed, pins))),
            lambda: replace(
                self.engine, overrides=tuple(r for r in requirements if name_of(r) in pins)
            ),
        )
        for loosen in attempts:
            while True:
                engine = loosen()
                result = engine.resolve(self.target, requirements)
                if isinstance(result, Resolved):
                    return engine, result, []
                if not self._make_way(result):
                    break
            first = first or result
        assert first
        self.inspector.unread |= {UNREAD_DEPENDENCIES}
        complaint = finding(
            "requirement-conflict",
            "the listed packages need dependencies that exclude each other",
            packages=filter(first.mentions, pins),
            evidence=first.explanation.splitlines(),
        )
        return replace(self.engine, has_dependencies=False), listed, [complaint]

    def _loosened(
        self, listed: Resolved, pins: dict[str, Version]
    ) -> Iterator[tuple[tuple[str, Version], tuple[str, ...]]]:
        """Each pinned package's requirements, less the bounds that exclude another pin."""
        site = self.inspector.checker.site_of(p for p in listed.packages if p.name in pins)
        self.inspector.checker.read_listings(site)
        for package in site.packages.values():
            lines = requirement_lines(package, self.matrix)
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
