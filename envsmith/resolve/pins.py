"""Complete a user's requirements into a set, as `lock` would, while their own pins stand."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.check.archives import locked_package
from envsmith.errors import BrokenError, UsageError
from envsmith.findings import Finding, finding
from envsmith.lockfile import LockedPackage
from envsmith.matrix.model import Matrix, Sdist
from envsmith.matrix.rules import Stack
from envsmith.request import Request, name_of, pinned_version
from envsmith.resolve.candidates import find_candidates
from envsmith.resolve.inspection import Inspector, SearchTooLongError
from envsmith.resolve.search import Search, Solution
from envsmith.resolve.uv_engine import Resolved, Unsolvable, UvEngine
from envsmith.sources.index_client import released_files
from envsmith.target import Target

_MOST_TORCHES = 12


@dataclass
class PinSet:
    # Its `required` is ignored.
    request: Request
    target: Target
    matrix: Matrix
    engine: UvEngine
    inspector: Inspector
    _described: set[str] = field(default_factory=set)

    def complete(self, requirements: Sequence[Requirement]) -> tuple[Solution, list[Finding]]:
        """The least broken set with these requirements, and what the resolver has against it."""
        listed, complaints = self._listed(requirements)
        engine, resolved, more = self._resolvable(requirements, listed)
        complaints += more
        stack = self._stack(resolved)
        best = None
        try:
            for start in self.starts(requirements, stack.versions.get("torch")):
                search = self.search(start, engine, is_tolerant=True)
                result = (
                    search.solve(requirements, explain=True) if engine.has_dependencies else None
                )
                if isinstance(result, Solution):
                    errors = result.report.errors
                    best = best if best and len(best.report.errors) <= len(errors) else result
                    if not any("torch" in error.packages for error in errors):
                        break
        except SearchTooLongError:
            pass
        if best is None:
            report = self.inspector.report(resolved.packages, stack, whole=True)
            best = Solution(resolved.packages, stack, resolved.unknown_extras, report=report)
        return best, complaints

    def search(self, start: Stack, engine: UvEngine, *, is_tolerant: bool) -> Search:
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
        nvcc = self.inspector.conditions.nvcc
        return [replace(c.stack, nvcc=nvcc) for c in found] if isinstance(found, list) else []

    def _stack(self, resolved: Resolved) -> Stack:
        versions = {package.name: package.version for package in resolved.packages}
        return Stack(self.target, self.matrix.cuda_of(versions.get("torch")), versions)

    def _listed(self, requirements: Sequence[Requirement]) -> tuple[Resolved, list[Finding]]:
        """The listed packages alone. One that is not on offer is reported, and the rest go on."""
        complaints: list[Finding] = []
        while True:
            listed = replace(self.engine, has_dependencies=False).resolve(self.target, requirements)
            if isinstance(listed, Resolved):
                return listed, complaints
            if self._make_way(listed, requirements):
                continue
            complaints.append(self._not_on_offer(listed, requirements))
            names = set(complaints[-1].packages) - self.engine.excluded
            if not names or "torch" in names:
                raise BrokenError(*complaints)
            self._set_aside(names)

    def _set_aside(self, names: set[str]) -> None:
        self.engine = replace(self.engine, excluded=self.engine.excluded | names)
        self.inspector.unread |= names

    def _make_way(self, result: Unsolvable, requirements: Sequence[Requirement]) -> bool:
        """Describe each package that has no wheel from its sdist, or else set it aside."""
        names = set(result.without_wheels) - self.engine.excluded - {"torch"}
        for name in sorted(names):
            is_new = name not in self._described
            self._described.add(name)
            if is_new and (sdist := self._describe(name, requirements)):
                self.engine = replace(self.engine, sdists={**self.engine.sdists, name: sdist})
            else:
                self._set_aside({name})
        return bool(names)

    def _describe(self, name: str, requirements: Sequence[Requirement]) -> Sdist | None:
        remote = self.inspector.checker.remote
        files = [
            file
            for file in released_files(remote.sources.index_url, name)
            if file.artifact.filename.endswith(".tar.gz")
            if all(file.version in r.specifier for r in requirements if name_of(r) == name)
        ]
        if not files:
            return None
        newest = max(files, key=lambda file: file.version)
        package = locked_package(LockedPackage(name, newest.version, newest.artifact), remote)
        try:
            requires = tuple(map(str, package.requires))
        except BrokenError:
            return None
        package.memo.save()
        releases = tuple(file.version for file in files)
        return Sdist(name, releases, {SpecifierSet(): requires}, (), {}, False, last_resort=True)

    def _not_on_offer(self, result: Unsolvable, requirements: Sequence[Requirement]) -> Finding:
        evidence = result.explanation.splitlines()
        # uv's hints name other packages, and its prose may happen to.
        words = re.findall(r"[\w.-]*\w", result.explanation.partition("hint:")[0].lower())
        blamed = [r for r in requirements if name_of(r) in words]
        if local := next((r for r in blamed if (pin := pinned_version(r)) and pin.local), None):
            message = f"{local} is a build from another index, and only the main one is read"
            fix = "Name a mirror of that index with --source pypi=URL, or check with --env."
            raise UsageError.because("bad-input", message, fix, packages=[name_of(local)])
        return finding(
            "requirement-conflict",
            f"nothing on the index meets {' and '.join(map(str, blamed)) or 'these requirements'} "
            f"for Python {self.target.python} and glibc {self.target.glibc}",
            packages=dict.fromkeys(map(name_of, blamed)),
            evidence=evidence,
        )

    def _resolvable(
        self, requirements: Sequence[Requirement], listed: Resolved
    ) -> tuple[UvEngine, Resolved, list[Finding]]:
        """Give up as little of the packages' metadata as it takes for the pins to stand."""
        pinned = {name_of(r) for r in requirements if r.url or pinned_version(r)}
        pins = {p.name: p.version for p in listed.packages if p.name in pinned}
        first: Unsolvable | None = None
        attempts: tuple[Callable[[], UvEngine], ...] = (
            lambda: self.engine,
            lambda: replace(self.engine, metadata=tuple(self._loosened(listed, pins))),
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
                if not self._make_way(result, requirements):
                    break
            first = first or result
        assert first
        self.inspector.unread |= {"their dependencies"}
        complaint = finding(
            "requirement-conflict",
            "the listed packages need dependencies that exclude each other",
            packages=[name for name in pins if name in re.findall(r"[\w.-]+", first.explanation)],
            evidence=first.explanation.splitlines(),
        )
        return replace(self.engine, has_dependencies=False), listed, [complaint]

    def _loosened(
        self, listed: Resolved, pins: dict[str, Version]
    ) -> Iterator[tuple[str, Version, tuple[str, ...]]]:
        """Each pinned package's requirements, less the bounds that exclude another pin."""
        site = self.inspector.checker.site_of(p for p in listed.packages if p.name in pins)
        self.inspector.checker.read_listings(site)
        for package in site.packages.values():
            sdist = self.matrix.sdists.get(package.name) if package.is_source else None
            lines = sdist.requirements_of(package.version) if sdist else package.requirement_lines
            loosened = tuple(_without_conflict(line, pins) for line in lines)
            if loosened != tuple(lines):
                yield package.name, package.version, loosened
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


def with_versions(requirement: Requirement, versions: str) -> Requirement:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    marker = f"; {requirement.marker}" if requirement.marker else ""
    return Requirement(f"{requirement.name}{extras}{versions}{marker}")
