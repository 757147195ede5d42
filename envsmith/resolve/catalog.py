"""What the sources list, and what their files say. Each question is asked once in a command."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.analysis.wheels import locked_package, requirements_of_link
from envsmith.compat.matrix import Matrix, TorchBuild
from envsmith.compat.prebuilt import PREBUILT_SOURCES, Label
from envsmith.errors import UnfinishedError, UnreachableError, UsageError
from envsmith.model.lock import Artifact, LockedPackage
from envsmith.model.request import cuda_in_tag, name_of, public
from envsmith.model.target import Release, Target
from envsmith.resolve.sdist_metadata import (
    Description,
    describe_source,
    valid_requirements,
    versions_in,
    with_bounds_of,
)
from envsmith.resolve.state import SearchState
from envsmith.resolve.uv_cache import UvCache
from envsmith.secrets.placeholders import with_placeholders
from envsmith.secrets.redaction import redact, redact_password, shown
from envsmith.sources.links import Link, preference, release_in, usable, valid_sha256
from envsmith.sources.ranged import Remote
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import cache_key
from envsmith.util.parallel import once
from envsmith.util.progress import Progress
from envsmith.util.urls import GitUrl, file_name

# A lock can go on without these.
OPTIONAL_SOURCES = ("pytorch", *PREBUILT_SOURCES)
_PARALLEL_REQUESTS = 8
T = TypeVar("T")
R = TypeVar("R")
_Question = Callable[[], list[Link] | None]


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(function, items))


@dataclass
class Catalog:
    """A caching client for every package source.

    It imports the modules that make requests late: they are slow, and often not needed.
    """

    remote: Remote
    matrix: Matrix
    progress: Progress = field(default_factory=Progress)
    # The existing lock's files, which need no confirming.
    kept: Mapping[str, LockedPackage] = field(default_factory=dict)
    # The URLs in the existing lock's request. Each stays on its file or commit.
    kept_urls: frozenset[str] = frozenset()
    afresh: bool = False
    # The packages whose own code may be run to learn what they require.
    may_run: Collection[str] = ()
    state: SearchState = field(default_factory=SearchState)
    descriptions: dict[str, Description] = field(default_factory=dict)
    _questions: dict[object, _Question] = field(default_factory=dict)
    _artifacts: dict[str, Artifact | None] = field(default_factory=dict)
    _direct: dict[str, Link] = field(default_factory=dict)
    _releases: dict[str, list[Version]] = field(default_factory=dict)

    @cached_property
    def uv_cache(self) -> UvCache:
        return UvCache(self.remote)

    def releases(self, name: str) -> list[Version]:
        """List the releases on the main index that a search may move to, oldest first."""
        from envsmith.sources.pages import released_links

        if name not in self._releases:
            links = released_links(self.remote.client, name)
            is_described = name in self.matrix.sdists
            versions = {link.version for link in links if link.is_wheel or is_described}
            self._releases[name] = sorted(versions)
        return self._releases[name]

    def _index_page(self, name: str, source: str, cuda: Release | None) -> _Question:
        def fetch() -> list[Link] | None:
            from envsmith.sources.pages import cuda_links, project_links

            if cuda is None:
                index = self.remote.sources.index_url
                return project_links(self.remote.client, index, name, source)
            links = cuda_links(self.remote.client, source, cuda, name)
            if source != "pytorch":
                return links
            # It has odd ones too, such as +cu121.with.pypi.cudnn.
            return [
                link
                for link in links
                if cuda_in_tag(link.version.local) == cuda or not link.version.local
            ]

        return self._questions.setdefault((source, name, cuda), once(fetch))

    def _release_list(self, name: str) -> _Question:
        def fetch() -> list[Link] | None:
            from envsmith.sources.github import release_wheels

            repository, remote = self.matrix.prebuilt[name].repository, self.remote
            return release_wheels(repository, remote.client, remote.cache, afresh=self.afresh)

        return self._questions.setdefault(("github", name), once(fetch))

    def on_index(self, name: str, source: str = "pypi", cuda: Release | None = None) -> list[Link]:
        """List a project's files. pytorch and astral have an index for each CUDA."""
        if not self.can_ask(source):
            return []
        try:
            return self._index_page(name, source, cuda)() or []
        except UnreachableError as error:
            if source not in OPTIONAL_SOURCES:
                raise
            self.state.source_failed(source, error.findings[0])
            return []

    def listed(self, name: str, extra_indexes: Iterable[str]) -> list[Link]:
        """List a project's files on the first index that has it, as uv does."""

        def fetch(index: str) -> list[Link] | None:
            from envsmith.sources.pages import project_links

            return project_links(self.remote.client, index, name)

        asked = (
            self._questions.setdefault((x, name), once(partial(fetch, x))) for x in extra_indexes
        )
        return next(filter(None, (question() for question in asked)), None) or self.on_index(name)

    def require_a_real_index(self, others: Iterable[str]) -> None:
        """Stop if the index lists no packages, as a wrong address or a login page does."""
        from envsmith.sources.pages import project_links

        sources, client = self.remote.sources, self.remote.client
        pages = (
            project_links(client, index, name)
            for index in (sources.index_url, *others)
            for name in ("pip", "torch")
        )
        if sources.has_index and not any(pages):
            message = f"the package index at {sources.index_url} lists neither torch nor pip"
            fix = (
                "Check its address, which usually ends in /simple, and its login. "
                "An index of your own packages alone is an --extra-index-url."
            )
            raise UnfinishedError.because("source-unreachable", message, fix)

    def _released(self, name: str) -> list[Link] | None:
        """List the wheels of GitHub's releases. None means that they must be tried by name."""
        if self.can_ask("github"):
            from envsmith.sources.http import RefusedError

            try:
                return self._release_list(name)()
            except UnreachableError as error:
                self.state.source_failed("github", error.findings[0])
                self.state.has_github_files = isinstance(error, RefusedError)
        return None if self.state.has_github_files else []

    def ask_ahead(self, name: str, builds: Iterable[TorchBuild]) -> None:
        """Ask every source at once, so that several silent ones cost only one wait."""

        def ask(question: _Question) -> None:
            with suppress(UnreachableError):  # It counts only if the answer comes to be needed.
                question()

        cudas = sorted({build.cuda for build in builds}) if self.can_ask("astral") else []
        questions = [self._release_list(name)] if self.can_ask("github") else []
        in_parallel(ask, [*questions, *(self._index_page(name, "astral", c) for c in cudas)])

    def try_again(self, sources: Collection[str], build: TorchBuild) -> None:
        """Ask each of these sources again, and record those that still fail."""
        if any(source in sources for source in PREBUILT_SOURCES):
            for name in self.matrix.prebuilt:
                self.ask_ahead(name, [build])
                self._released(name)
                self.on_index(name, "astral", build.cuda)
        if "pytorch" in sources:
            self.on_index("torch", "pytorch", build.cuda)

    def can_ask(self, source: str) -> bool:
        return source in self.remote.sources and source not in self.state.failed_sources

    def has_torch(self, build: TorchBuild, target: Target) -> bool:
        links = usable(self.on_index("torch", "pytorch", build.variant), target)
        return any(link.is_wheel and public(link.version) == build.version for link in links)

    def on_github(self, name: str, build: TorchBuild, target: Target) -> list[Link]:
        links = self._released(name)
        if links is None:
            return _suiting(self._planned(name, build, target), name, build, target)
        # There are thousands, so their names are sifted before they are parsed.
        torch = rf"torch\.?{build.version.major}\.{build.version.minor}"
        pattern = re.compile(rf"{torch}.*(-cp3{target.python.minor}-|abi3)")
        likely = (link for link in links if pattern.search(link.filename))
        return _suiting(likely, name, build, target)

    def on_astral(self, name: str, build: TorchBuild, target: Target) -> list[Link]:
        return _suiting(self.on_index(name, "astral", build.cuda), name, build, target)

    def _planned(self, name: str, build: TorchBuild, target: Target) -> Iterator[Link]:
        from envsmith.sources.github import asset_link

        prebuilt, torch = self.matrix.prebuilt[name], build.version
        for release, cuda in prebuilt.planned("github", torch, build.cuda, target):
            tag, filename = prebuilt.asset(name, release, cuda, torch, build.has_cxx11_abi, target)
            yield asset_link(prebuilt.repository, tag, filename, self.remote.sources)

    def confirm(self, link: Link, *, is_listed: bool = False) -> Artifact | None:
        """Hash the file, or return None if it is absent. `is_listed` trusts the index's hash."""
        kept = self.kept.get(link.name)
        if kept and kept.artifact.url == link.url:
            return kept.artifact
        if is_listed and link.sha256:
            return link.as_artifact(link.sha256, link.size)
        if link.url not in self._artifacts:
            self._artifacts[link.url] = self._hashed(link)
        return self._artifacts[link.url]

    def _hashed(self, link: Link) -> Artifact | None:
        """Hash a file. A prebuilt wheel that its source refuses counts as absent."""
        from envsmith.sources.download import hashed

        is_prebuilt = link.source in PREBUILT_SOURCES
        is_worth_asking = link.source == "github" and self.state.has_github_files
        if is_prebuilt and link.source in self.state.failed_sources and not is_worth_asking:
            return None
        try:
            return hashed(link, self.remote.client, self.remote.cache, self.progress)
        except UnreachableError as error:
            if not is_prebuilt:
                raise
            self.state.source_failed(link.source, error.findings[0])
            if link.source == "github":
                self.state.has_github_files = False
            return None

    def describe(self, link: Link) -> Description:
        if link.url not in self.descriptions:
            self.descriptions[link.url] = (
                self._describe_wheel(link)
                if link.is_wheel
                else describe_source(self.remote.download(self.confirm(link) or link))
            )
        return self.descriptions[link.url]

    def describe_by_running(self, link: Link, torch: Requirement) -> None:
        """Fill in what only its setup.py knows, if the user allows that."""
        from envsmith.resolve.run_setup import requirements_by_running

        found = self.describe(link)
        if found.requires is not None or link.name not in self.may_run:
            return
        tools = [line for line in found.build_requires if name_of(Requirement(line)) != "torch"]
        tools += [str(torch), "setuptools", "packaging"] if found.extension else []
        archive = self.remote.download(self.confirm(link) or link)

        def run() -> list[str]:
            self.progress.step(f"Running the setup.py of {link.name}, as --run-setup allows")
            return requirements_by_running(link.name, archive, tools, self.remote)

        key = cache_key("requires", archive.parent.name, tools)
        lines = self.remote.cache.remembered(Section.VERDICTS, key, run)
        self.descriptions[link.url] = replace(found, requires=valid_requirements(lines))

    def _describe_wheel(self, link: Link) -> Description:
        artifact = self._artifacts.get(link.url) or (
            link.as_artifact(link.sha256, link.size) if link.sha256 else None
        )
        if artifact is None:
            return Description(valid_requirements(requirements_of_link(link, self.remote)))
        package = locked_package(LockedPackage(link.name, link.version, artifact), self.remote)
        lines, files = package.requirement_lines, package.files
        package.memo.save()
        folders = (re.fullmatch(r"[^/]+?-(\d[^/-]*)\.dist-info/METADATA", path) for path in files)
        version = next(versions_in(match[1] for match in folders if match), None)
        return Description(valid_requirements(lines), version=version)

    def direct(self, requirement: Requirement) -> Link:
        """The file or commit that a requirement's URL names."""
        url, name = str(requirement.url), name_of(requirement)
        if url not in self._direct:
            is_kept = redact_password(with_placeholders(url)) in self.kept_urls
            kept = self.kept.get(name) if is_kept else None
            if kept:
                link = Link.of_artifact(name, kept.version, kept.artifact)
            else:
                link = self._at(url, name)
            self._direct[url] = link if link.is_wheel else self._completed(link)
        return self._direct[url]

    def _at(self, url: str, name: str) -> Link:
        if url.startswith("git+"):
            from envsmith.sources.git import pin_commit

            self.progress.step(f"Fetching {shown(url)}")
            commit = pin_commit(name, GitUrl.parse(url), self.remote.sources, self.remote.cache)
            self._artifacts[commit.url] = commit
            return Link.of_artifact(name, Version("0"), commit)
        address, _, fragment = redact(url).partition("#")
        filename, digest = file_name(url), re.search(r"sha256=(\w+)", fragment)
        if not filename.endswith((".whl", ".tar.gz", ".zip")):
            fix = "Name a .tar.gz, a .zip, a wheel, or the repository as git+URL."
            raise UsageError.because("bad-input", f"envsmith cannot read {address}", fix)
        _, version = release_in(filename) or (name, Version("0"))
        filename = re.sub(r".*(\.tar\.gz|\.zip)$", rf"{name}\1", filename)
        link = Link(name, version, filename, address, "url", digest and valid_sha256(digest[1]))
        if (artifact := self.confirm(link)) is None:
            raise UsageError.because("bad-input", f"there is no {address}", "Correct that URL.")
        return Link.of_artifact(name, version, artifact)

    def _completed(self, link: Link) -> Link:
        """Give source code its version. What it does not state comes from its last release."""
        found = self.describe(link)
        released = []
        if found.version is None or found.requires is None:
            links = self.on_index(found.name or link.name)
            released = [x for x in links if x.is_released]
        earlier = [x for x in released if not found.version or x.version <= found.version]
        last = max(earlier or released, key=lambda x: (x.version, x.is_wheel), default=None)
        is_open = found.requires is None and link.name not in self.may_run
        if is_open and last and (lines := self.describe(last).requires) is not None:
            assumed = with_bounds_of(lines, found.mentioned)
            self.descriptions[link.url] = replace(found, requires=assumed, is_assumed=True)
        return replace(link, version=found.version or (last.version if last else link.version))


def _suiting(links: Iterable[Link], name: str, build: TorchBuild, target: Target) -> list[Link]:
    """List the wheels that are labelled for this torch, the likeliest of each release first."""
    ranked = []
    for link in links:
        label = Label.of(link.version)
        is_labelled = link.name == name and label and label.suits(build.version, build.cuda)
        if label and is_labelled and link.is_wheel and any(usable([link], target)):
            distance = abs(build.cuda.minor - (label.cuda_minor or build.cuda.minor))
            rank = (public(link.version), has_right_abi(link, build), -distance)
            ranked.append(((*rank, preference(link.filename, target)), link))
    return [link for _, link in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def has_right_abi(link: Link, build: TorchBuild) -> bool:
    label = Label.of(link.version)
    return label is None or label.has_cxx11_abi in (None, build.has_cxx11_abi)
