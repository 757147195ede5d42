"""The packages that the user named: the releases that uv would give, and what they allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.errors import BrokenError
from envsmith.model.lock import LockedPackage
from envsmith.model.request import Request, name_of, pinned_version, public
from envsmith.model.target import Release, Target
from envsmith.resolve.candidates import Candidate
from envsmith.resolve.catalog import Catalog, in_parallel
from envsmith.resolve.failures import Failure, Unsolvable
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolved, Resolver
from envsmith.sources.links import Link, usable


@dataclass(frozen=True)
class Goal:
    """What uv gives for the named packages alone, which a lock should not fall behind."""

    # The lower bound that holds each named package at that release.
    floors: Mapping[str, Version] = field(default_factory=dict)
    # What those releases require of torch, by the package that requires it.
    torch_bounds: Mapping[str, Sequence[Requirement]] = field(default_factory=dict)
    # Everything that they bring.
    packages: frozenset[str] = frozenset()
    from_extras: tuple[str, ...] = ()
    # Those that need no default package, as datasets does not. They only serve the stack.
    accessories: frozenset[str] = frozenset()

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement(f"{name}>={version}") for name, version in self.floors.items()]

    def lowered(self, lowest: Mapping[str, Version], failure: Failure | None) -> Goal | None:
        """Let the packages that a failure names go back, or else all. None if none can."""
        movable = [n for n, floor in self.floors.items() if n not in lowest or lowest[n] < floor]
        blamed = [name for name in movable if failure and failure.mentions(name)] or movable
        floors = {name: floor for name, floor in self.floors.items() if name not in blamed}
        floors |= {name: lowest[name] for name in blamed if name in lowest}
        return replace(self, floors=floors) if movable else None

    def admits(self, torch: Version) -> bool:
        """A pin on a build from the PyTorch index counts as one on its release."""
        bounds = (bound for some in self.torch_bounds.values() for bound in some)
        pins = ((bound, pinned_version(bound)) for bound in bounds)
        return all(public(pin) == torch if pin else torch in b.specifier for b, pin in pins)


@dataclass(frozen=True)
class NamedPackages:
    """Answers questions about a request's own packages, before a torch is chosen."""

    request: Request
    resolver: Resolver

    @property
    def catalog(self) -> Catalog:
        return self.resolver.overlay.catalog

    @property
    def follow_torch(self) -> frozenset[str]:
        """The packages that are made for one torch, so that its choice settles their release."""
        matrix = self.catalog.matrix
        return frozenset({"torch", "triton", *matrix.follow_torch, *matrix.prebuilt})

    def resolve(self, target: Target, *requirements: Requirement) -> Resolved | Unsolvable:
        """Resolve on the main index, with none of the matrix's rules."""
        portable = (r for r in requirements if not _is_from_another_index(r))
        return replace(self.resolver, overlay=Overlay(self.catalog)).resolve(target, portable)

    def goal(self, candidates: Sequence[Candidate], target: Target) -> Goal | Unsolvable:
        """Find the newest releases that go with some torch among these."""
        required = [r for r in self.request.required_on(target) if name_of(r) != "torch"]
        has_one_torch = len({candidate.build.version for candidate in candidates}) == 1
        if not required or (has_one_torch and all(r.url or pinned_version(r) for r in required)):
            return Goal()
        result = self._resolve_beside(candidates, target)
        return result if isinstance(result, Unsolvable) else self.goal_of(result.packages, target)

    def _resolve_beside(
        self, candidates: Sequence[Candidate], target: Target
    ) -> Resolved | Unsolvable:
        versions = {candidate.build.version for candidate in candidates}
        absent = {build.version for build in self.catalog.matrix.builds} - versions
        gaps = (f",!={v}" for v in sorted(absent) if min(versions) < v < max(versions))
        torch = Requirement(f"torch>={min(versions)},<={max(versions)}{''.join(gaps)}")
        listing = self.resolver.listing
        limited = replace(listing, constraints=(*listing.constraints, torch))
        among_them = replace(self, resolver=replace(self.resolver, listing=limited))
        return among_them.resolve(target, *self.request.required_on(target))

    def goal_of(self, packages: Sequence[LockedPackage], target: Target) -> Goal:
        required = self.request.required_on(target)
        fixed = {name_of(r) for r in required if r.url or pinned_version(r)}
        from_extras = self.from_extras(packages, target)
        named = {*map(name_of, required), *from_extras}
        leading = [p for p in packages if p.name in named - (self.follow_torch - fixed)]

        # A package that follows torch has other files, with other pins, on the PyTorch index.
        bounding = [package for package in leading if package.name not in self.follow_torch]
        lines = in_parallel(lambda package: self.requirements_of(package, target), bounding)
        needs = dict(zip((package.name for package in bounding), lines, strict=True))
        defaults = self.catalog.matrix.default_stack
        return Goal(
            {p.name: public(p.version) for p in leading if p.name not in fixed},
            {name: [r for r in needs[name] if name_of(r) == "torch"] for name in needs},
            frozenset(package.name for package in packages),
            tuple(from_extras),
            frozenset(n for n in needs if defaults.isdisjoint([n, *map(name_of, needs[n])])),
        )

    def from_extras(self, packages: Sequence[LockedPackage], target: Target) -> list[str]:
        """The packages that only a named extra asks for, such as vllm for trl[vllm]."""
        with_extras = {name_of(r) for r in self.request.required_on(target) if r.extras}
        names = {
            name_of(requirement)
            for package in packages
            if package.name in with_extras
            for requirement in self.requirements_of(package, target)
            if not _holds(requirement, target, "")
        }
        return sorted(names.intersection(p.name for p in packages) - self.request.required_names)

    def requirements_of(self, release: LockedPackage | Link, target: Target) -> list[Requirement]:
        """What a release requires on the target, with the extras that the user named."""
        if isinstance(release, LockedPackage):
            release = Link.of_artifact(release.name, release.version, release.artifact)
        lines: Sequence[str] = ()
        if (sdist := self.catalog.matrix.sdists.get(release.name)) and not release.is_wheel:
            lines = sdist.requirements_of(release.version)
        else:
            with suppress(BrokenError):  # The checks report a file that cannot be read.
                lines = self.catalog.describe(release).requires or ()
        own = _about(release.name, self.request.requirements, target)
        extras = {"", *(extra for requirement in own for extra in requirement.extras)}
        return [r for r in map(Requirement, lines) if any(_holds(r, target, e) for e in extras)]

    def newest_files(self, name: str, target: Target, *bounds: Requirement) -> list[Link]:
        """The files of the newest release that the user's own requirements and these allow."""
        listing = self.resolver.listing
        own = _about(name, [*self.request.requirements, *listing.constraints], target)
        if any(r.url or pinned_version(r) for r in own):
            return []
        files = [
            file
            for file in self.catalog.listed(name, listing.extra_indexes)
            if file.is_released and all(file.version in r.specifier for r in (*own, *bounds))
        ]
        newest = max((file.version for file in files), default=None)
        return [file for file in files if file.version == newest]

    def conflicts_of_the_newest(self, name: str, target: Target) -> Iterator[str]:
        """Say which of the user's other requirements keep a package from its newest release."""
        newest = next(usable(self.newest_files(name, target), target), None)
        for needed in self.requirements_of(newest, target) if newest else ():
            for own in self.request.required_on(target):
                is_excluded = (own.specifier & needed.specifier).is_unsatisfiable()
                if newest and name_of(own) == name_of(needed) and is_excluded:
                    bound = f"{needed.name}{needed.specifier}"
                    yield f"the newest {name}, {newest.version}, requires {bound}, and not {own}"

    def python_for_the_newest(self, candidates: Sequence[Candidate]) -> Release | None:
        """Another Python, if the newest release of a --with package has no file for this one."""
        target, kept = candidates[0].target, self.resolver.preferred
        names = {name_of(r) for r in self.request.required} - self.follow_torch - kept.keys()
        releases = in_parallel(lambda name: self.newest_files(name, target), sorted(names))

        def served(on: Target) -> int:
            return sum(is_installable(files, on) for files in releases)

        if served(target) == sum(map(bool, releases)):
            return None
        better = (other for other in self._other_pythons(target) if served(other) > served(target))
        return self._first_that_resolves(candidates, sorted(better, key=served, reverse=True))

    def python_that_resolves(self, candidates: Sequence[Candidate]) -> Release | None:
        return self._first_that_resolves(candidates, self._other_pythons(candidates[0].target))

    def _other_pythons(self, target: Target) -> Iterator[Target]:
        """The target with each nearby Python, if the request leaves that open."""
        if not (self.request.python or self.request.resolver):
            yield from (t for t in nearby_pythons(target) if self.request.allows_python(t.python))

    def _first_that_resolves(
        self, candidates: Sequence[Candidate], targets: Iterable[Target]
    ) -> Release | None:
        for target in targets:
            fitting = [c for c in candidates if target.python in c.build.pythons]
            if fitting and isinstance(self._resolve_beside(fitting, target), Resolved):
                return target.python
        return None


def nearby_pythons(target: Target) -> list[Target]:
    """The target with each other Python that is worth a try, the likeliest first."""
    pythons = (Release(3, target.python.minor + step) for step in (-1, 1, -2, -3, 2, 3))
    return [replace(target, python=python) for python in pythons]


def is_installable(files: Sequence[Link], target: Target) -> bool:
    """Whether one release has a wheel for the target, or is source code alone."""
    wheels = [file for file in files if file.is_wheel]
    return any(usable(wheels or files, target))


def _about(name: str, requirements: Iterable[Requirement], target: Target) -> list[Requirement]:
    """The name is tested first, since markers are slow and a file may have hundreds of lines."""
    return [r for r in requirements if name_of(r) == name and target.admits(r)]


def _holds(requirement: Requirement, target: Target, extra: str) -> bool:
    with suppress(UndefinedComparison, UndefinedEnvironmentName):
        environment = {**target.marker_environment(), "extra": extra}
        return not requirement.marker or requirement.marker.evaluate(environment)  # type: ignore[arg-type]
    return False


def _is_from_another_index(requirement: Requirement) -> bool:
    pin = pinned_version(requirement)
    return bool(pin and pin.local)
