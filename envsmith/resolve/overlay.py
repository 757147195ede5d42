"""The files that a back end is shown in place of the main index's wheels, beside one torch.

They are the PyTorch index's wheels, prebuilt extensions, the user's URLs and sdists. Showing them
all in one way spares uv and pip each source's habits, and keeps them from running any setup.py.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.packages import Sdist
from envsmith.compat.prebuilt import PREBUILT_SOURCES
from envsmith.errors import UsageError
from envsmith.model.lock import LockedPackage
from envsmith.model.request import name_of, public, with_versions
from envsmith.model.target import Release, Target
from envsmith.resolve.backend import OverlayFile, ResolverInput
from envsmith.resolve.catalog import Catalog, has_right_abi, in_parallel
from envsmith.resolve.failures import Obstacle, Unbuildable, Unsolvable
from envsmith.sources.links import Link, usable
from envsmith.util.urls import is_same_server

# When this many fail beside one torch, another torch is the likelier way out.
_MOST_WITHDRAWN = 4
_log = logging.getLogger(__name__)


@dataclass
class Overlay:
    """The extra files for one torch. Files are added on demand, and dropped if they are broken."""

    catalog: Catalog
    # The CUDA whose part of the PyTorch index supplies torch and what is built along with it.
    variant: Release | None = None
    # Each project's prebuilt wheels. Of those for one release, the first that is left is shown.
    prebuilt: Mapping[str, Sequence[Link]] = field(default_factory=dict)
    # The existing lock's files from other sources, if it has this torch.
    kept: Mapping[str, Link] = field(default_factory=dict)
    # Whether a kept file is the only one of its project, so that its source is not asked.
    is_as_locked: bool = False
    # Whether to pick what pip would: source code of any kind, and the wheel that it fetches.
    is_like_pip: bool = False
    # Whether a release that has only source code is taken before an older one that has a wheel.
    takes_source: bool = True
    _extra_indexes: Sequence[str] = ()
    _withdrawn: set[Link] = field(default_factory=set)
    _links: dict[str, Sequence[Link]] = field(default_factory=dict)
    _released: dict[str, dict[Version, list[Link]]] = field(default_factory=dict)
    _direct: dict[str, Link] = field(default_factory=dict)
    _asked_pytorch_for: set[str] = field(default_factory=set)
    _last_resorts: set[str] = field(default_factory=set)
    _as_source: set[str] = field(default_factory=set)
    _torch: Requirement = field(default_factory=lambda: Requirement("torch"))

    @property
    def from_pytorch(self) -> frozenset[str]:
        """The projects that are looked for on the PyTorch index."""
        return self.catalog.matrix.follow_torch | {"torch"} if self.variant else frozenset()

    @property
    def beside_index(self) -> frozenset[str]:
        return frozenset(self._as_source - {*self._direct, *self.prebuilt})

    def prepare(
        self,
        requirements: Sequence[Requirement],
        constraints: Sequence[Requirement],
        extra_indexes: Sequence[str],
        target: Target,
    ) -> Unsolvable | None:
        """Look up what the requirements name, unless one of them plainly cannot be met."""
        self._extra_indexes = extra_indexes
        self._torch = next((r for r in requirements if name_of(r) == "torch"), self._torch)
        with_urls = (r for r in (*constraints, *requirements) if r.url)
        self._direct = {name_of(r): self.catalog.direct(r) for r in with_urls}
        for link in self._direct.values():
            if not any(usable([link], target)):
                where = f"Python {target.python} on {target.machine} with glibc {target.glibc}"
                return Unsolvable(f"the wheel of {link.name}, {link.filename}, is not for {where}")
            if not self._is_buildable(link):
                return Unsolvable("", (link.name,), (self._as_unbuildable(link),))
        for requirement in requirements:
            name = name_of(requirement)
            if name in self.from_pytorch and name not in self._direct:
                self._ask_pytorch(name, target)
            sdist = self.catalog.matrix.sdists.get(name)
            is_beyond = sdist and (requirement.specifier & sdist.described).is_unsatisfiable()
            if sdist and is_beyond and not sdist.last_resort and name not in self.prebuilt:
                self._add_sdists_of(name, target)
        if self.takes_source:
            self.add_skipped(self.catalog.state.source_only, target)
        return None

    def files(self) -> dict[str, list[OverlayFile]]:
        direct = {name: [link] for name, link in self._direct.items()}
        files = {}
        for name, links in {**self._links, **self.prebuilt, **direct}.items():
            left = [link for link in links if link not in self._withdrawn]
            first = {public(link.version): link for link in reversed(left)}
            files[name] = list(map(self._file, first.values()))
        return files

    def sdists(self) -> list[Sdist]:
        """List the sdists that the matrix describes, unless a file of the overlay replaces them."""
        replaced = {*self._links, *self.prebuilt, *self._direct}
        return [
            sdist
            for name, sdist in self.catalog.matrix.sdists.items()
            if name not in replaced and (name in self._last_resorts or not sdist.last_resort)
        ]

    def add_sdists(self, names: Iterable[str], target: Target) -> bool:
        """Add the sdists of these projects, and return whether any was new."""
        described = self.catalog.matrix.sdists
        new = set(names) - {*self._last_resorts, *self._links, "torch"}
        self._last_resorts |= new & described.keys()
        for name in new - described.keys():
            self._add_sdists_of(name, target)
        return bool(new)

    def add_skipped(self, ranges: Iterable[Requirement], target: Target) -> bool:
        """Add the sdists that a back end went back from, and return whether any was new."""
        matrix, state = self.catalog.matrix, self.catalog.state
        known = {"torch", *self._links, *self._direct, *self.prebuilt, *matrix.sdists}
        ranges = [r for r in ranges if name_of(r) not in known]
        added = False
        sources = in_parallel(lambda versions: self._source_on_top(versions, target), ranges)
        for skipped, link in zip(ranges, sources, strict=True):
            if link is None or link.name in self._links:
                continue
            if not self._is_buildable(link):
                state.unbuildable.setdefault(link.name, self._as_unbuildable(link))
                continue
            _log.debug("taking %s %s as source, since it has no wheel", link.name, link.version)
            self._add_sdists_of(link.name, target)
            state.source_only += [skipped] if skipped not in state.source_only else []
            added = True
        return added

    def _source_on_top(self, versions: Requirement, target: Target) -> Link | None:
        """The sdist of the newest release in a range, unless that is meant to come as a wheel."""
        name = name_of(versions)
        if name not in self._released:  # uv may report hundreds of ranges of one project.
            releases = defaultdict(list)
            for link in (link for link in self._listed(name) if link.is_released):
                releases[link.version].append(link)
            self._released[name] = dict(sorted(releases.items(), reverse=True))
        newest = next(iter(versions.specifier.filter(self._released[name])), None)
        files = self._released[name][newest] if newest else []
        best = next(usable(files, target), None)
        return None if best is None or best.is_wheel or _has_linux_wheels(files) else best

    def _listed(self, name: str) -> list[Link]:
        return self.catalog.listed(name, self._extra_indexes)

    def unbuildable(self, names: Collection[str]) -> tuple[Unbuildable, ...]:
        """List the sdists of these projects that were read and cannot be built."""
        read = (link for link in self._withdrawn if link.url in self.catalog.descriptions)
        return tuple(self._as_unbuildable(x) for x in read if x.name in names and not x.is_wheel)

    def confirm(
        self, links: Sequence[Link], question: ResolverInput
    ) -> tuple[LockedPackage, ...] | None:
        """Hash the picked files. Return None if reading them calls for another resolution."""
        target = question.target
        picked = {link.name for link in links}
        unasked = (picked & self.from_pytorch) - self._asked_pytorch_for - self._direct.keys()
        for name in unasked:
            self._ask_pytorch(name, target)
        if unasked & self._links.keys():
            return None
        # A user's find-links can supply a project that the overlay has too.
        shown = {file.link for files in question.files.values() for file in files}
        own = [link for link in links if link in shown]
        for link in own:
            self._read_ahead(link)
            is_there = self._is_buildable(link) and self.catalog.confirm(link)
            if not is_there or self._is_misnamed(link):
                self._withdraw(link)
        if any(x in self._withdrawn or self._file(x) not in question.files[x.name] for x in own):
            return None
        torch = next((link.version for link in links if link.name == "torch"), None)
        return tuple(self._package(self._fetched(link, torch, target), target) for link in links)

    def _read_ahead(self, picked: Link) -> None:
        """A back end that walks down a project's sdists would need one run for each."""
        links, read = self._links.get(picked.name, ()), self.catalog.descriptions
        if picked.name in self._as_source and picked.url not in read:
            unread = [x for x in links if x.url not in read and x.version <= picked.version]
            in_parallel(self.catalog.describe, unread[: 2 * sum(x.url in read for x in links)])

    def reject(self, package: LockedPackage) -> bool:
        """If the package's file is a prebuilt wheel, drop it and return True."""
        wheels = self.prebuilt.get(package.name, ())
        links = [link for link in wheels if link.url == package.artifact.url]
        self._withdrawn.update(links)
        if links and len(self._withdrawn) >= _MOST_WITHDRAWN:
            self._withdrawn.update(wheels)
        return bool(links)

    def _is_misnamed(self, link: Link) -> bool:
        """Installers refuse a wheel that holds another release than its name says."""
        inside = self.catalog.describe(link).version
        is_prebuilt = link.source in PREBUILT_SOURCES
        return is_prebuilt and inside is not None and public(inside) != public(link.version)

    def _withdraw(self, link: Link) -> None:
        _log.debug("dropping %s: it is absent, misnamed or cannot be built", link.filename)
        self._withdrawn.add(link)
        if not link.is_wheel:  # An older release of what must be compiled must be compiled too.
            self._withdrawn.update(x for x in self._links.get(link.name, ()) if not x.is_wheel)

    def _file(self, link: Link) -> OverlayFile:
        found, sdists = self.catalog.descriptions.get(link.url), self.catalog.matrix.sdists
        lines = found.requires if found else None
        if lines is None and link.name in sdists:
            lines = tuple(sdists[link.name].requirements_of(link.version))
        return OverlayFile(link, tuple(self._without_url(line, link) for line in lines or ()))

    def _without_url(self, line: str, needed_by: Link) -> str:
        if "@" not in line or not (requirement := Requirement(line)).url:
            return line
        if name_of(requirement) not in self._direct and not requirement.marker:
            message = f"{needed_by.name} requires {requirement}"
            fix = "Add that line to your requirements, if you trust that address."
            raise UsageError.because("bad-input", message, fix, packages=[needed_by.name])
        return str(with_versions(requirement, ""))

    def _is_buildable(self, link: Link) -> bool:
        if link.is_wheel or self.is_like_pip or link.name in self.catalog.matrix.sdists:
            return True
        if self._obstacle_to_compiling(link):
            return False
        self.catalog.describe_by_running(link, self._torch)
        return self.catalog.describe(link).requires is not None

    def _obstacle_to_compiling(self, link: Link) -> Obstacle | None:
        found = self.catalog.describe(link)
        if not found.compiles:
            return None
        if not found.extension:
            return Obstacle.NOT_AN_EXTENSION
        # Another Python costs nothing, and compiling may cost hours.
        files = self._listed(link.name) if link.source != "url" else ()
        if _has_linux_wheels(file for file in files if file.version == link.version):
            return Obstacle.HAS_OTHER_WHEELS
        return None

    def _as_unbuildable(self, link: Link) -> Unbuildable:
        obstacle = self._obstacle_to_compiling(link) or Obstacle.UNKNOWN_REQUIREMENTS
        return Unbuildable(link.name, link.version, obstacle)

    def _add_sdists_of(self, name: str, target: Target) -> None:
        if name not in self._links:
            self._as_source.add(name)
            links = usable(self._listed(name), target)
            self._links[name] = [link for link in links if not link.is_wheel]

    def _ask_pytorch(self, name: str, target: Target) -> None:
        if name in self._asked_pytorch_for:
            return
        self._asked_pytorch_for.add(name)
        kept = [self.kept[name]] if name in self.kept else []
        wheels = []
        if not (kept and self.is_as_locked):
            links = self.catalog.on_index(name, "pytorch", self.variant)
            wheels = [link for link in usable(links, target) if link.is_wheel]
        # Only where the index is known to lack a project may the main index's build do.
        if name == "torch" or kept or wheels or not self.catalog.can_ask("pytorch"):
            self._links[name] = [*kept, *wheels]
        if name != "torch":  # Each pins another torch, and the back end must see which.
            in_parallel(self.catalog.describe, wheels)

    def _fetched(self, link: Link, torch: Version | None, target: Target) -> Link:
        """The wheel that an sdist's setup.py would download, where it can be had."""
        matrix = self.catalog.matrix
        is_fetcher = self.is_like_pip and link.name in matrix.prebuilt and not link.is_wheel
        if not is_fetcher or link.source != "pypi" or not (build := matrix.build_of(torch)):
            return link
        for wheel in self.catalog.on_github(link.name, build, target):
            is_its_own = public(wheel.version) == link.version and has_right_abi(wheel, build)
            if is_its_own and self.catalog.confirm(wheel):
                return wheel
        return link

    def _package(self, link: Link, target: Target) -> LockedPackage:
        kept = self.catalog.kept.get(link.name)
        if kept and kept.version == link.version and is_same_server(kept.artifact.url, link.url):
            # An index may gain another build of a release.
            old = Link.of_artifact(kept.name, kept.version, kept.artifact)
            is_like = old.source == link.source == "pypi" and old.is_wheel and link.is_wheel
            if is_like and any(usable([old], target)):
                link = old
        artifact = self.catalog.confirm(link, is_listed=link.source == "pypi")
        if artifact is None:
            message = f"{link.url} is listed, but is not there"
            raise UsageError.because("bad-input", message, "Correct the page that lists it.")
        return LockedPackage(link.name, link.version, artifact)


def _has_linux_wheels(files: Iterable[Link]) -> bool:
    return any(file.is_wheel and "linux" in file.filename for file in files)
