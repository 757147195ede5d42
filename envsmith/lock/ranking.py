"""Order the torch builds: by the driver, by the packages that they lose, and by prebuilt wheels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, groupby, takewhile

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envsmith.compat.matrix import Matrix
from envsmith.compat.prebuilt import PREBUILT_SOURCES
from envsmith.compat.rules import Conflict
from envsmith.compat.this_machine import LikelyDriver
from envsmith.findings import Ignored
from envsmith.model.request import Request, name_of, public
from envsmith.model.target import Target
from envsmith.resolve.candidates import Candidate, cuda_rank, pythons_for
from envsmith.resolve.catalog import Catalog, has_right_abi
from envsmith.sources.links import Link

# Each is a download of some hundred megabytes.
_MOST_REJECTED = 8


@dataclass(frozen=True)
class PrebuiltFinder:
    """Pairs torch builds with the prebuilt wheels that the sources list for them."""

    request: Request
    catalog: Catalog

    def _may_try_more(self) -> bool:
        return len(self.catalog.state.rejected_wheels) < _MOST_REJECTED

    def candidates(
        self,
        plain: Sequence[Candidate],
        requirements: Sequence[Requirement],
        kept: Candidate | None,
    ) -> Iterator[Candidate]:
        """Yield the builds that have a wheel of every package, on another Python if need be.

        Then those that have wheels of some, the required packages counting for most.
        """
        if not requirements:
            return
        incomplete: list[Candidate] = []
        for name in set(map(name_of, requirements)):
            self.catalog.ask_ahead(name, (candidate.build for candidate in plain))
        for candidate in plain:
            for python in pythons_for(candidate.build, self.request, self.catalog.matrix):
                if not self._may_try_more():
                    return
                other = replace(candidate, target=replace(candidate.target, python=python))
                found = self.wheels(other, requirements, kept.prebuilt if other == kept else {})
                # A wheel may yet prove absent or broken, and must not take the others with it.
                some = {name: links for name, links in found.items() if links}
                for size in range(1, len(found)):
                    parts = combinations(sorted(some.items()), size)
                    incomplete += (replace(other, prebuilt=dict(part)) for part in parts)
                if some == found:
                    yield replace(other, prebuilt=found)
                    break
        required = self.request.required_names
        incomplete.sort(key=lambda c: (-len(required & c.prebuilt.keys()), -len(c.prebuilt)))
        yield from takewhile(lambda _: self._may_try_more(), incomplete)

    def wheels(
        self,
        candidate: Candidate,
        requirements: Sequence[Requirement],
        kept: Mapping[str, Sequence[Link]],
    ) -> dict[str, tuple[Link, ...]]:
        found = {}
        for name in set(map(name_of, requirements)):
            build, target = candidate.build, candidate.target
            links = [
                *self.catalog.on_github(name, build, target),
                *self.catalog.on_astral(name, build, target),
            ]
            # A label may lie, so a wheel with the other ABI's is tried too, but last.
            links.sort(key=lambda link: not has_right_abi(link, build))
            own = [requirement for requirement in requirements if name_of(requirement) == name]
            fitting = (x for x in (*kept.get(name, ()), *links) if self._fits(x, own, candidate))
            found[name] = tuple(dict.fromkeys(fitting))
        return found

    def _fits(self, link: Link, requirements: Sequence[Requirement], candidate: Candidate) -> bool:
        matrix, version = self.catalog.matrix, public(link.version)
        sdist = matrix.sdists.get(link.name)
        known = sdist.described if sdist else SpecifierSet()
        is_asked_for = any((r.specifier & known).is_unsatisfiable() for r in requirements)
        if not (is_asked_for or version in known) or any(
            link.version not in r.specifier for r in requirements
        ):
            return False
        return not matrix.rules_out_wheel(candidate.stack, link.name, version, link.source)

    def why_none(self, name: str) -> str:
        sources = self.catalog.remote.sources
        way_back = f"--with {name} compiles it from source, which takes hours"
        state = self.catalog.state
        if error := next((e for e in state.rejected_wheels if name in e.packages), None):
            return f"its wheels failed the checks ({error.message}); {way_back}"
        if down := [source for source in PREBUILT_SOURCES if source in state.failed_sources]:
            return f"{' and '.join(down)} could not be reached for a wheel; {way_back}"
        if not_allowed := [source for source in PREBUILT_SOURCES if source not in sources]:
            allow = f"allow {' or '.join(not_allowed)} and pass --upgrade"
            return f"no allowed source has a wheel that fits ({allow}); {way_back}"
        return f"no source has a wheel that fits this target; {way_back}"


@dataclass(frozen=True)
class Ranking:
    """Sorts torch builds into tiers, by whether they run here and which packages they exclude."""

    request: Request
    matrix: Matrix
    driver: LikelyDriver | None = None

    def by_suitability(
        self, candidates: Sequence[Candidate], kept: Candidate | None
    ) -> Iterator[list[Candidate]]:
        """Put first the builds that run here and have the CUDA that a requirements file implies.

        That counts for more than a newer release of any package.
        """
        request = self.request
        is_implied = not request.cuda and request.listing and request.listing.cuda

        def suitability(candidate: Candidate) -> tuple[bool, bool]:
            if kept and candidate.build == kept.build:
                return True, True
            has_the_cuda = not is_implied or bool(cuda_rank(candidate, request, self.matrix))
            return self.runs_here(candidate), has_the_cuda

        ordered = sorted(candidates, key=suitability, reverse=True)
        return (list(group) for _, group in groupby(ordered, suitability))

    def tiers(self, candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
        """Group the candidates, best tier first. Each tier keeps the order given."""
        ordered = sorted(candidates, key=self.standing, reverse=True)
        return (list(tier) for _, tier in groupby(ordered, self.standing))

    def standing(self, candidate: Candidate) -> tuple[object, ...]:
        """Return a candidate's tier; higher is better. With --cuda, the CUDA does not count."""
        cuda = () if self.request.cuda else cuda_rank(candidate, self.request, self.matrix)
        return self.runs_here(candidate), cuda, -len(self.losses(candidate))

    def runs_here(self, candidate: Candidate) -> bool:
        """Whether this machine's driver runs it. It is True if the target is another machine."""
        driver = self.driver
        return not (driver and driver.is_here and driver.unmet_need(candidate.stack, self.matrix))

    def losses(self, candidate: Candidate) -> dict[str, Conflict]:
        """The packages that the rules alone keep from this torch, each with its rule."""
        stack = candidate.stack
        return {
            name: rule
            for name, requirement, rule in reversed(self._excluding)
            if name not in stack.versions and rule.deciding_package(stack) == name
            if self._is_in_force(requirement, candidate.target)
        }

    def _is_in_force(self, requirement: Requirement, target: Target) -> bool:
        """The user's own requirement takes the place of a default, where its marker holds."""
        own = [r for r in self.request.requirements if name_of(r) == name_of(requirement)]
        in_force = list(filter(target.admits, own))
        return requirement in in_force if in_force else requirement not in own

    @cached_property
    def _excluding(self) -> list[tuple[str, Requirement, Conflict]]:
        request, ignored = self.request, Ignored(self.request.ignore)
        rules = [
            rule for rule in self.matrix.conflicts if not ignored.covers(rule.cause, rule.when)
        ]
        defaults = () if request.listing else self.matrix.defaults.optional_packages
        pairs = [(r, rule) for r in defaults if name_of(r) not in request.without for rule in rules]
        # A requirement may overrule any other warning, but the checks would find this one too.
        missing = [rule for rule in rules if rule.cause == "cuda-library-missing"]
        pairs += [(r, rule) for r in request.requirements for rule in missing]
        return [(name_of(r), r, rule) for r, rule in pairs if _leaves_no_version(rule, r)]


def _leaves_no_version(rule: Conflict, requirement: Requirement) -> bool:
    name = name_of(requirement)
    return (
        rule.severity != "note"
        and name in rule.when
        and all(
            (escape.specifier & requirement.specifier).is_unsatisfiable()
            for escape in rule.escapes_of(name)
        )
    )
