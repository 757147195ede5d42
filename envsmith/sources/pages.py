"""Ask an index or a find-links page for its files, and check that the main index answers."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import requests

from envsmith.errors import UnfinishedError, UnreachableError
from envsmith.findings import finding
from envsmith.model.lock import Artifact
from envsmith.model.request import cuda_in_tag
from envsmith.model.target import Release
from envsmith.secrets.redaction import redact
from envsmith.sources.http import FileClient, RefusedError, new_session
from envsmith.sources.links import Link, release_in, valid_sha256
from envsmith.util.urls import file_name, local_path
from envsmith.util.uv import is_switched_on

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5"}
_ABSENT = (403, 404)
# How many parts at the end of a file's path are the same on every mirror.
_SHARED_PARTS = {"github": 6, "conda-forge": 2}
_SECONDS_TO_CONNECT = 5
# A request, and the seconds of silence that end it. A mirror that is up has longer for a page,
# which it may first have to fetch. Every lock needs torch's.
_PROBES = {("HEAD", "pip"): 10, ("GET", "torch"): 25}


def project_links(
    client: FileClient,
    index_url: str,
    name: str,
    source: str = "pypi",
    absent: Collection[int] = _ABSENT,
) -> list[Link] | None:
    """Return None if the index lacks the project."""
    links = page_links(client, f"{index_url.rstrip('/')}/{name}/", source, absent)
    return None if links is None else [link for link in links if link.name == name]


def cuda_links(client: FileClient, source: str, cuda: Release, name: str) -> list[Link]:
    """List a project's files in the index that pytorch or astral has for one CUDA version."""
    sources, refusal = client.sources, None
    indexes = sources.cuda_indexes(source, cuda)
    for index in indexes:
        try:
            if links := project_links(client, index, name, source, absent=[404]):
                return [replace(x, url=sources.link_on_mirror(source, x.url, index)) for x in links]
        except RefusedError as error:
            if error.status != 403:
                raise
            refusal = error
    # A bucket says 403 for what it lacks, and a firewall says it for everything.
    known = [f"{sources.address(source)}/"]
    if source == "pytorch" and name != "torch":
        known += [f"{index}/torch/" for index in indexes]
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
            parsed = ProjectPage.from_html("", page.read_bytes(), page.as_uri())
            return list(_links(parsed.packages, source))
        if not path.is_dir():
            return None
        releases = ((file, release_in(file.name)) for file in sorted(path.iterdir()))
        return [Link(*r, file.name, file.as_uri(), source) for file, r in releases if r]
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
                file.upload_time,
            )


def on_a_mirror(file: Artifact, client: FileClient) -> str | None:
    """Find a locked file on today's mirror, for when the address in the lock fails."""
    if file.source == "apt":
        urls = [redact(client.sources.on_apt_mirror(file.url))]
    elif parts := _SHARED_PARTS.get(file.source):
        tail = urlsplit(file.url).path.split("/")[-parts:]
        urls = ["/".join([redact(client.sources.address(file.source)), *tail])]
    else:
        try:
            listed = (
                link for link in _listed_beside(file, client) if link.filename == file.filename
            )
            urls = [link.url for link in listed if link.sha256 in (None, file.sha256)]
        except UnfinishedError:
            return None
    return next((url for url in urls if url != file.url and not local_path(url)), None)


def _listed_beside(file: Artifact, client: FileClient) -> list[Link]:
    release, index = release_in(file.filename), client.sources.chosen_index
    if release is None or file.source == "url":
        return []
    if file.source == "pypi":
        # Only an index that the user chose is asked, since the package's name may be private.
        return (index and project_links(client, index, release[0])) or []
    tags = re.findall(r"/(cu\d{3})/", file.url)
    cuda = cuda_in_tag(tags[-1]) if tags else None
    return cuda_links(client, file.source, cuda, release[0]) if cuda else []


def _is_remote(index_url: str) -> bool:
    return index_url.startswith("http") and not is_switched_on("UV_OFFLINE")


def allows_caching(client: FileClient) -> bool:
    """False if the main index is seen to give its pages no lifetime."""
    index_url = client.sources.index_url
    if not _is_remote(index_url):
        return True
    try:
        with client.get(f"{index_url.rstrip('/')}/torch/", _ACCEPT) as response:
            policy = response.headers.get("Cache-Control", "")
    except requests.RequestException:
        return True
    return bool(re.search("max-age=[1-9]", policy)) and not re.search("no-(cache|store)", policy)


def require_an_answer(index_url: str) -> None:
    """Fail early on a silent index, since uv takes two minutes to give up on one."""
    if not _is_remote(index_url):
        return
    allowed = os.environ.get("UV_HTTP_TIMEOUT", "")
    for (method, project), usual in _PROBES.items():
        url = f"{index_url.rstrip('/')}/{project}/"
        seconds = max(usual, int(allowed) if allowed.isdecimal() else 0)
        try:
            with new_session() as session:
                session.request(method, url, timeout=(_SECONDS_TO_CONNECT, seconds))
        except requests.RequestException as error:
            # requests takes a stall in the middle of a page for a broken connection.
            if not (isinstance(error, requests.Timeout) or "Read timed out" in str(error)):
                return
            message = f"the package index at {redact(index_url)} does not answer"
            fix = (
                "Check the network and any proxy, or name a mirror with --source pypi=URL. "
                f"If it is only slow, set UV_HTTP_TIMEOUT to more than {seconds} seconds."
            )
            raise UnfinishedError.because("source-unreachable", message, fix) from error


def released_links(client: FileClient, name: str) -> list[Link]:
    """List a project's files, except pre-releases and yanked ones; none if the index is down."""
    try:
        return [link for link in _main_index_links(client, name) if link.is_released]
    except UnfinishedError:
        return []


def listed_links(client: FileClient, name: str) -> list[Link]:
    if "pypi" not in client.sources:
        fix = "Add pypi to --source or ENVSMITH_SOURCES."
        raise UnfinishedError.because("source-unreachable", "pypi is not an allowed source", fix)
    return _main_index_links(client, name)


def _main_index_links(client: FileClient, name: str) -> list[Link]:
    index_url = client.sources.index_url
    if not (index_url.startswith("file:") or _is_remote(index_url)):
        return []
    return project_links(client, index_url, name) or []
