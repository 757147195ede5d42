"""The files that stand in for the main index's beside one torch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.packages import Sdist
from envsmith.compat.prebuilt import PREBUILT_SOURCES
from envsmith.errors import UsageError
from envsmith.findings import Finding
from envsmith.model.lock import LockedPackage
from envsmith.model.request import name_of, public, with_versions
from envsmith.model.target import Release, Target
from envsmith.resolve.catalog import Catalog, has_right_abi, in_parallel
from envsmith.resolve.problem import Offer, ResolverInput, Unsolvable
from envsmith.sources.links import Link, usable
from envsmith.util.urls import is_same_server

# When this many fail beside one torch, another torch is the likelier way out.
_MOST_WITHDRAWN = 4
UNSTATED_REQUIREMENTS = "does not say what it requires"


@dataclass
class Overlay:
    suppliers: Catalog
    # The CUDA whose part of the PyTorch index serves torch and what follows it.
    variant: Release | None = None
    # Each project's prebuilt wheels. Of those for one release, the first that is left is offered.
    prebuilt: Mapping[str, Sequence[Link]] = field(default_factory=dict)
    # The existing lock's files from other sources, if it has this torch.
    kept: Mapping[str, Link] = field(default_factory=dict)
    # Whether a kept file is the only offer of its project, so that its source is not asked.
    is_as_locked: bool = False
    # Whether to pick what pip would: source code of any kind, and the wheel that it fetches.
    is_like_pip: bool = False
    # What the checks had against each prebuilt wheel that they rejected.
    faults: list[Finding] = field(default_factory=list)
    withdrawn: set[Link] = field(default_factory=set)
    _links: dict[str, Sequence[Link]] = field(default_factory=dict)
    _direct: dict[str, Link] = field(default_factory=dict)
    _asked: set[str] = field(default_factory=set)
    _last_resorts: set[str] = field(default_factory=set)
    _as_source: set[str] = field(default_factory=set)
    _torch: Requirement = field(default_factory=lambda: Requirement("torch"))

    @property
    def followers(self) -> frozenset[str]:
        return self.suppliers.matrix.follow_torch | {"torch"} if self.variant else frozenset()

    @property
    def beside_index(self) -> frozenset[str]:
        return frozenset(self._as_source - {*self._direct, *self.prebuilt})

    def prepare(
        self,
        requirements: Sequence[Requirement],
        constraints: Sequence[Requirement],
        target: Target,
    ) -> Unsolvable | None:
        """Look up what the requirements name, unless one of them plainly cannot be met."""
        self._torch = next((r for r in requirements if name_of(r) == "torch"), self._torch)
        located = (r for r in (*constraints, *requirements) if r.url)
        self._direct = {name_of(r): self.suppliers.direct(r) for r in located}
        for link in self._direct.values():
            if not any(usable([link], target)):
                where = f"Python {target.python} on {target.machine} with glibc {target.glibc}"
                return Unsolvable(f"the wheel of {link.name}, {link.filename}, is not for {where}")
            if not self._is_buildable(link):
                return Unsolvable(self._why_unbuildable(link), (link.name,))
        for requirement in requirements:
            name = name_of(requirement)
            if name in self.followers and name not in self._direct:
                self._ask_pytorch(name, target)
            sdist = self.suppliers.matrix.sdists.get(name)
            is_beyond = sdist and (requirement.specifier & sdist.described).is_unsatisfiable()
            if sdist and is_beyond and not sdist.last_resort and name not in self.prebuilt:
                self._offer_source(name, target)
        return None

    def version_at(self, requirement: Requirement) -> Version:
        return self.suppliers.direct(requirement).version

    def offers(self) -> dict[str, list[Offer]]:
        direct = {name: [link] for name, link in self._direct.items()}
        offers = {}
        for name, links in {**self._links, **self.prebuilt, **direct}.items():
            left = [link for link in links if link not in self.withdrawn]
            first = {public(link.version): link for link in reversed(left)}
            offers[name] = [Offer(link, self._requires(link)) for link in first.values()]
        return offers

    def sdists(self) -> list[Sdist]:
        offered = {*self._links, *self.prebuilt, *self._direct}
        return [
            sdist
            for name, sdist in self.suppliers.matrix.sdists.items()
            if name not in offered and (name in self._last_resorts or not sdist.last_resort)
        ]

    def take_as_source(self, names: Iterable[str], target: Target) -> bool:
        """Offer the sdists of these projects too. Whether that is news."""
        described = self.suppliers.matrix.sdists
        new = set(names) - {*self._last_resorts, *self._links, "torch"}
        self._last_resorts |= new & described.keys()
        for name in new - described.keys():
            self._offer_source(name, target)
        return bool(new)

    def explained(self, result: Unsolvable) -> Unsolvable:
        """Add why the source code of a project with no wheel would not do."""
        read = (
            x for x in self.withdrawn if x.url in self.suppliers.descriptions and not x.is_wheel
        )
        reasons = sorted(self._why_unbuildable(x) for x in read if x.name in result.without_wheels)
        return replace(result, explanation="\n".join([result.explanation, *reasons]))

    def settle(
        self, links: Sequence[Link], problem: ResolverInput
    ) -> tuple[LockedPackage, ...] | None:
        """The picked files with their hashes; None if what was learnt calls for another pick."""
        target = problem.target
        late = {link.name for link in links} & self.followers - self._asked - self._direct.keys()
        for name in late:
            self._ask_pytorch(name, target)
        if late & self._links.keys():
            return None
        # A user's find-links can supply a project that is on offer too.
        on_offer = {offer.link for offers in problem.offers.values() for offer in offers}
        offered = [link for link in links if link in on_offer]
        for link in offered:
            is_there = self._is_buildable(link) and self.suppliers.confirm(link)
            if not is_there or self._is_misnamed(link):
                self._withdraw(link)
        if self.withdrawn.intersection(offered) or any(
            Offer(link, self._requires(link)) not in problem.offers[link.name] for link in offered
        ):
            return None
        torch = next((link.version for link in links if link.name == "torch"), None)
        return tuple(self._package(self._fetched(link, torch, target), target) for link in links)

    def reject(self, fault: Finding, packages: Iterable[LockedPackage]) -> bool:
        """Withdraw the prebuilt wheel that the fault is in, if it is in one, and say whether."""
        urls = {p.artifact.url for p in packages if p.name in fault.packages[:1]}
        links = [link for some in self.prebuilt.values() for link in some if link.url in urls]
        if links:
            self.faults.append(fault)
            self.withdrawn.update(links)
        if links and len(self.withdrawn) >= _MOST_WITHDRAWN:
            self.withdrawn.update(self.prebuilt[links[0].name])
        return bool(links)

    def _is_misnamed(self, link: Link) -> bool:
        """Installers refuse a wheel that holds another release than its name says."""
        inside = self.suppliers.describe(link).version
        is_prebuilt = link.source in PREBUILT_SOURCES
        return is_prebuilt and inside is not None and public(inside) != public(link.version)

    def _withdraw(self, link: Link) -> None:
        # An older release of what must be compiled must be compiled too.
        others = self._links.get(link.name, ()) if not link.is_wheel else ()
        self.withdrawn.update([link], (other for other in others if not other.is_wheel))

    def _requires(self, link: Link) -> tuple[str, ...]:
        found, sdists = self.suppliers.descriptions.get(link.url), self.suppliers.matrix.sdists
        lines = found.requires if found else None
        if lines is None and link.name in sdists:
            lines = tuple(sdists[link.name].requirements_of(link.version))
        return tuple(self._without_url(line, link) for line in lines or ())

    def _without_url(self, line: str, needed_by: Link) -> str:
        if "@" not in line or not (requirement := Requirement(line)).url:
            return line
        if name_of(requirement) not in self._direct and not requirement.marker:
            message = f"{needed_by.name} requires {requirement}"
            fix = "Add that line to your requirements, if you trust that address."
            raise UsageError.because("bad-input", message, fix, packages=[needed_by.name])
        return str(with_versions(requirement, ""))

    def _is_buildable(self, link: Link) -> bool:
        if link.is_wheel or self.is_like_pip or link.name in self.suppliers.matrix.sdists:
            return True
        if self._why_not_compiled(link):
            return False
        self.suppliers.describe_by_running(link, self._torch)
        return self.suppliers.describe(link).requires is not None

    def _why_not_compiled(self, link: Link) -> str | None:
        found = self.suppliers.describe(link)
        if not found.compiles:
            return None
        if not found.extension:
            return "has to be compiled, and is not a torch extension"
        # Another Python costs nothing, and compiling may cost hours.
        files = self.suppliers.on_index(link.name) if link.source != "url" else ()
        if any(f.version == link.version and "linux" in f.filename and f.is_wheel for f in files):
            return "has to be compiled, and that release has wheels for other targets"
        return None

    def _why_unbuildable(self, link: Link) -> str:
        why = self._why_not_compiled(link) or UNSTATED_REQUIREMENTS
        return f"the source of {link.name} {link.version} {why}"

    def _offer_source(self, name: str, target: Target) -> None:
        if name not in self._links:
            self._as_source.add(name)
            links = usable(self.suppliers.on_index(name), target)
            self._links[name] = [link for link in links if not link.is_wheel]

    def _ask_pytorch(self, name: str, target: Target) -> None:
        if name in self._asked:
            return
        self._asked.add(name)
        kept = [self.kept[name]] if name in self.kept else []
        links = (
            []
            if kept and self.is_as_locked
            else self.suppliers.on_index(name, "pytorch", self.variant)
        )
        wheels = [link for link in usable(links, target) if link.is_wheel]
        # Only where the index is known to lack a project may the main index's build do.
        if name == "torch" or kept or wheels or not self.suppliers.is_at_hand("pytorch"):
            self._links[name] = [*kept, *wheels]
        if name != "torch":  # Each pins another torch, and the resolver must see which.
            in_parallel(self.suppliers.describe, wheels)

    def _fetched(self, link: Link, torch: Version | None, target: Target) -> Link:
        """The wheel that an sdist's setup.py would download, where it can be had."""
        matrix = self.suppliers.matrix
        is_fetcher = self.is_like_pip and link.name in matrix.prebuilt and not link.is_wheel
        if not is_fetcher or link.source != "pypi" or not (build := matrix.build_of(torch)):
            return link
        for wheel in self.suppliers.on_github(link.name, build, target):
            is_its_own = public(wheel.version) == link.version and has_right_abi(wheel, build)
            if is_its_own and self.suppliers.confirm(wheel):
                return wheel
        return link

    def _package(self, link: Link, target: Target) -> LockedPackage:
        kept = self.suppliers.kept.get(link.name)
        if kept and kept.version == link.version and is_same_server(kept.artifact.url, link.url):
            # An index may gain another build of a release.
            old = Link.of_artifact(kept.name, kept.version, kept.artifact)
            is_like = old.source == link.source == "pypi" and old.is_wheel and link.is_wheel
            link = old if is_like and any(usable([old], target)) else link
        artifact = self.suppliers.confirm(link, is_listed=link.source == "pypi")
        if artifact is None:
            message = f"{link.url} is listed, but is not there"
            raise UsageError.because("bad-input", message, "Correct the page that lists it.")
        return LockedPackage(link.name, link.version, artifact)
