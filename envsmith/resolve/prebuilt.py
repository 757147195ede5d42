"""Find wheels of the packages that would otherwise take hours to compile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, takewhile

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envsmith.compat.prebuilt import PREBUILT_SOURCES
from envsmith.findings import Finding
from envsmith.model.request import Request, name_of, public
from envsmith.resolve.candidates import Candidate, pythons_for
from envsmith.resolve.catalog import Catalog, has_right_abi
from envsmith.sources.links import Link

# Each is a download of some hundred megabytes.
_MOST_REJECTED = 8


@dataclass
class PrebuiltFinder:
    request: Request
    suppliers: Catalog
    # What the checks had against each wheel that they rejected.
    faults: list[Finding] = field(default_factory=list)

    def candidates(
        self, plain: Sequence[Candidate], wanted: Sequence[Requirement], kept: Candidate | None
    ) -> Iterator[Candidate]:
        """Those that have a wheel of each, on another Python if that is what it takes.

        Then those that have wheels of some, the required packages counting for most.
        """
        incomplete: list[Candidate] = []
        for name in set(map(name_of, wanted)):
            self.suppliers.ask_ahead(name, (candidate.build for candidate in plain))
        for candidate in plain if wanted else ():
            for python in pythons_for(candidate.build, self.request, self.suppliers.matrix):
                if len(self.faults) >= _MOST_REJECTED:
                    return
                other = replace(candidate, target=replace(candidate.target, python=python))
                found = self.wheels(other, wanted, kept.prebuilt if other == kept else {})
                # A wheel may yet prove absent or faulty, and must not take the others with it.
                some = {name: links for name, links in found.items() if links}
                for size in range(1, len(found)):
                    parts = combinations(sorted(some.items()), size)
                    incomplete += (replace(other, prebuilt=dict(part)) for part in parts)
                if some == found:
                    yield replace(other, prebuilt=found)
                    break
        required = self.request.required_names
        incomplete.sort(key=lambda c: (-len(required & c.prebuilt.keys()), -len(c.prebuilt)))
        yield from takewhile(lambda _: len(self.faults) < _MOST_REJECTED, incomplete)

    def wheels(
        self,
        candidate: Candidate,
        wanted: Sequence[Requirement],
        kept: Mapping[str, Sequence[Link]],
    ) -> dict[str, tuple[Link, ...]]:
        found = {}
        for name in set(map(name_of, wanted)):
            build, target = candidate.build, candidate.target
            links = [
                *self.suppliers.on_github(name, build, target),
                *self.suppliers.on_astral(name, build, target),
            ]
            # A label may lie, so a wheel with the other ABI's is tried too, but last.
            links.sort(key=lambda link: not has_right_abi(link, build))
            own = [requirement for requirement in wanted if name_of(requirement) == name]
            fitting = (x for x in (*kept.get(name, ()), *links) if self._fits(x, own, candidate))
            found[name] = tuple(dict.fromkeys(fitting))
        return found

    def _fits(self, link: Link, wanted: Sequence[Requirement], candidate: Candidate) -> bool:
        matrix, version = self.suppliers.matrix, public(link.version)
        sdist = matrix.sdists.get(link.name)
        known = sdist.described if sdist else SpecifierSet()
        is_asked_for = any((r.specifier & known).is_unsatisfiable() for r in wanted)
        if not (is_asked_for or version in known) or any(
            link.version not in r.specifier for r in wanted
        ):
            return False
        return not matrix.rules_out_wheel(candidate.stack, link.name, version, link.source)

    def why_none(self, name: str) -> str:
        sources = self.suppliers.remote.sources
        way_back = f"--with {name} compiles it from source, which takes hours"
        if fault := next((found for found in self.faults if name in found.packages), None):
            return f"its wheels failed the checks ({fault.message}); {way_back}"
        if down := [source for source in PREBUILT_SOURCES if source in self.suppliers.down]:
            return f"{' and '.join(down)} could not be reached for a wheel; {way_back}"
        if barred := [source for source in PREBUILT_SOURCES if source not in sources]:
            allow = f"allow {' or '.join(barred)} and pass --upgrade"
            return f"no allowed source has a wheel that fits ({allow}); {way_back}"
        return f"no source has a wheel that fits this target; {way_back}"
