"""Which sources may be contacted, and at which addresses."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urljoin, urlsplit

from envsmith.errors import UsageError
from envsmith.findings import Finding, finding
from envsmith.request import cuda_tag
from envsmith.sources.index import configured_index, default_index
from envsmith.target import Release
from envsmith.urls import redact

SOURCE_NAMES = ("pypi", "pytorch", "github", "astral", "conda-forge", "dockerhub")
_DOMAINS = {"pytorch": "pytorch.org", "github": "github.com", "astral": "astral.sh"}
_ADDRESSES = {
    "pytorch": "https://download.pytorch.org/whl",
    "astral": "https://wheels.astral.sh/simple",
    "github": "https://github.com",
}


@dataclass(frozen=True)
class Sources:
    # Each allowed source, with its mirror if it has one.
    mirrors: Mapping[str, str | None]
    # URLs that the user wrote, whose credentials serve their own servers.
    named_urls: tuple[str, ...] = ()

    def __contains__(self, name: str) -> bool:
        return name in self.mirrors

    def allows(self, url: str) -> bool:
        """For a URL that the user wrote. Once the sources are limited, only their servers are."""
        host = urlsplit(url.removeprefix("git+")).hostname
        if host in (None, "localhost", "127.0.0.1", "::1") or len(self.mirrors) == len(
            SOURCE_NAMES
        ):
            return True
        mirrors = (urlsplit(m).hostname for m in (*self.mirrors.values(), self.index_url) if m)
        return host in mirrors or _source_at(host) in self.mirrors

    def serves(self, source: str, url: str) -> bool:
        return self.allows(url) if source == "url" else source in self

    def address(self, name: str) -> str:
        """Of pytorch, astral, github or conda-forge."""
        if name == "conda-forge" and not self.mirrors.get(name):
            from rattler import Channel  # Slow to import.

            return Channel(name).base_url.rstrip("/")
        return (self.mirrors.get(name) or _ADDRESSES[name]).rstrip("/")

    def rehomed(self, name: str, url: str) -> str:
        """The mirror's address for a file that is on the source's own server."""
        own = _ADDRESSES[name]
        return self.address(name) + url.removeprefix(own) if url.startswith(f"{own}/") else url

    def mirrored(self, name: str, url: str, index: str) -> str:
        """The same for a link on a page of `index`, which a mirror may have passed on unchanged."""
        link, mirror = urlsplit(url), urlsplit(redact(index))
        if _source_at(link.hostname) != name or _source_at(mirror.hostname) == name:
            return url
        # The folder above `index` stands for the source's own, whatever the mirror calls it.
        path = posixpath.relpath(link.path, urlsplit(_ADDRESSES[name]).path)
        return urljoin(mirror.geturl(), path)

    def cuda_indexes(self, name: str, cuda: Release) -> list[str]:
        """The index of pytorch or astral for one CUDA. A mirror may be of the whole server."""
        address, folder = self.address(name), _ADDRESSES[name].rpartition("/")[2]
        roots = [address] if address.endswith(f"/{folder}") else [address, f"{address}/{folder}"]
        return [f"{root}/{cuda_tag(cuda)}" for root in roots]

    @cached_property
    def chosen_index(self) -> str | None:
        """None leaves the main index to the client."""
        return self.mirrors.get("pypi") or configured_index()

    @cached_property
    def index_url(self) -> str:
        """The main package index. It may hold credentials, which must never be stored or shown."""
        return self.chosen_index or default_index()


def _source_at(host: str | None) -> str | None:
    return next(
        (name for name, domain in _DOMAINS.items() if f".{host}".endswith(f".{domain}")), None
    )


def barred(url: str, place: str = "") -> Finding:
    """For a URL that `allows` turned down."""
    host = urlsplit(url.removeprefix("git+")).hostname
    source = _source_at(host)
    fix = f"Add {source} to" if source else "Unset"
    message = f"{place}{host} is not an allowed source"
    return finding(
        "bad-input", message, fix=f"{fix} --source or ENVSMITH_SOURCES, or drop that URL."
    )


def select_sources(flags: Sequence[str] = (), settings: Sequence[str] = ()) -> Sources:
    """From `--source`, else ENVSMITH_SOURCES, else envsmith.yaml, else every source."""
    variable = os.environ.get("ENVSMITH_SOURCES", "").strip()
    lists = flags or ([variable] if variable else settings) or SOURCE_NAMES
    mirrors: dict[str, str | None] = {}
    for entry in filter(str.strip, ",".join(lists).split(",")):
        name, _, mirror = (part.strip() for part in entry.partition("="))
        if name.lower() not in SOURCE_NAMES:
            fix = f"Use {', '.join(SOURCE_NAMES)}, each with =MIRROR if you like."
            raise UsageError.because("bad-input", f"{redact(name)!r} is not a source", fix)
        if mirror and not mirror.startswith(("http://", "https://", "file://")):
            message = f"the mirror for {name} is not a URL"
            raise UsageError.because("bad-input", message, "Begin it with https:// or file://.")
        mirrors[name.lower()] = mirror or None
    return Sources(mirrors)
