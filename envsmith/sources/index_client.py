"""The questions that envsmith asks the package index itself. uv asks the rest."""

from __future__ import annotations

from dataclasses import dataclass

import requests
from packaging.version import Version

from envsmith.errors import UnfinishedError
from envsmith.lockfile import Artifact
from envsmith.sources.http import FileClient, trusted_certificates
from envsmith.sources.links import Link
from envsmith.sources.pages import project_links
from envsmith.sources.selection import Sources
from envsmith.urls import redact
from envsmith.uvtool import is_switched_on

_TIMEOUTS = (5, 10)  # To connect, and between bytes.


@dataclass(frozen=True)
class IndexFile:
    version: Version
    artifact: Artifact
    is_yanked: bool


def _is_remote(index_url: str) -> bool:
    return index_url.startswith("http") and not is_switched_on("UV_OFFLINE")


def require_an_answer(index_url: str) -> None:
    """uv takes two minutes to give up on a silent server. Other failures it reports better."""
    if not _is_remote(index_url):
        return
    url = f"{index_url.rstrip('/')}/pip/"
    try:
        requests.head(url, timeout=_TIMEOUTS, verify=trusted_certificates())
    except requests.Timeout as error:
        message = f"the package index at {redact(index_url)} does not answer"
        raise UnfinishedError.because("source-unreachable", message) from error
    except requests.RequestException:
        pass


def released_links(index_url: str, name: str) -> list[Link]:
    """A project's files, less pre-releases and yanked ones.

    This serves advice and searches, so an index that does not answer gives none.
    """
    try:
        return [link for link in _links(index_url, name) if link.is_released]
    except UnfinishedError:
        return []


def listed_links(sources: Sources, name: str) -> list[Link]:
    if "pypi" not in sources:
        fix = "Add pypi to --source or ENVSMITH_SOURCES."
        raise UnfinishedError.because("source-unreachable", "pypi is not an allowed source", fix)
    return _links(sources.index_url, name)


def released_files(index_url: str, name: str) -> list[IndexFile]:
    return _with_hashes(released_links(index_url, name))


def project_files(sources: Sources, name: str) -> list[IndexFile]:
    return _with_hashes(listed_links(sources, name))


def _links(index_url: str, name: str) -> list[Link]:
    if not (index_url.startswith("file:") or _is_remote(index_url)):
        return []
    return list(project_links(FileClient(Sources({"pypi": index_url})), index_url, name) or ())


def _with_hashes(links: list[Link]) -> list[IndexFile]:
    """An index need not give hashes, and one that is a plain folder gives none."""
    return [
        IndexFile(link.version, link.as_artifact(link.sha256, link.size), link.is_yanked)
        for link in links
        if link.sha256
    ]
