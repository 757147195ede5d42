"""The files on a project's page of an index, or on a find-links page."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from envsmith.errors import UnreachableError
from envsmith.findings import finding
from envsmith.model.target import Release
from envsmith.secrets.redaction import redact
from envsmith.sources.http import FileClient, RefusedError
from envsmith.sources.links import Link, release_in, valid_sha256
from envsmith.util.urls import file_name, local_path

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5"}
_ABSENT = (403, 404)


def project_links(
    client: FileClient,
    index_url: str,
    name: str,
    source: str = "pypi",
    absent: Collection[int] = _ABSENT,
) -> list[Link] | None:
    """None if the index lacks the project."""
    links = page_links(client, f"{index_url.rstrip('/')}/{name}/", source, absent)
    return None if links is None else [link for link in links if link.name == name]


def cuda_links(client: FileClient, source: str, cuda: Release, name: str) -> list[Link]:
    """A project's files in the index that pytorch or astral has for one CUDA."""
    sources, refusal = client.sources, None
    indexes = sources.cuda_indexes(source, cuda)
    for index in indexes:
        try:
            if links := project_links(client, index, name, source, absent=[404]):
                return [replace(x, url=sources.mirrored(source, x.url, index)) for x in links]
        except RefusedError as error:
            if error.status != 403:
                raise
            refusal = error
    # A bucket says 403 for what it lacks, and a firewall says it for everything.
    known = [f"{sources.address(source)}/"]
    known += [f"{index}/torch/" for index in indexes if source == "pytorch" and name != "torch"]
    if refusal and all(client.listing(url, source, _ACCEPT, _ABSENT) is None for url in known):
        raise refusal
    return []


def page_links(
    client: FileClient, url: str, source: str, absent: Collection[int] = _ABSENT
) -> list[Link] | None:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError  # Slow to import.

    if path := local_path(url):
        page = path / "index.html" if path.is_dir() else path
        if page.is_file():
            return list(
                _links(ProjectPage.from_html("", page.read_bytes(), page.as_uri()).packages, source)
            )
        files = sorted(path.iterdir()) if path.is_dir() else None
        releases = ((file, release_in(file.name)) for file in files or ())
        links = [Link(*r, file.name, file.as_uri(), source) for file, r in releases if r]
        return None if files is None else links
    response = client.listing(url, source, _ACCEPT, absent)
    if response is None:
        return None
    try:
        return list(_links(ProjectPage.from_response(response, "").packages, source))
    except (ValueError, UnsupportedRepoVersionError) as error:
        # A proxy or a captive portal has answered in its place.
        found = finding("source-unreachable", f"{url} did not answer with a list of files")
        raise UnreachableError(found, source) from error


def _links(files: Iterable[DistributionPackage], source: str) -> Iterator[Link]:
    for file in files:
        url = redact(file.url.partition("#")[0])
        # The text of a link may be a path, or may have its + escaped.
        filename = file.filename if release_in(file.filename) else file_name(url)
        if release := release_in(filename):
            yield Link(
                *release,
                filename,
                url,
                source,
                valid_sha256(file.digests.get("sha256")),
                file.size,
                file.is_yanked,
                file.requires_python,
            )
