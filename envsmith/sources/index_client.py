"""The questions that envsmith asks the package index itself. uv asks the rest."""

from __future__ import annotations

import os
from dataclasses import dataclass

import requests
from packaging.version import Version

from envsmith.errors import UnfinishedError
from envsmith.model.lock import Artifact
from envsmith.secrets.redaction import redact
from envsmith.sources.http import FileClient, trusted_certificates
from envsmith.sources.links import Link
from envsmith.sources.pages import project_links
from envsmith.sources.selection import Sources
from envsmith.util.uv import is_switched_on

_SECONDS_TO_CONNECT = 5
# A request, and the seconds of silence that end it. A mirror that is up has longer for a page,
# which it may first have to fetch. Every lock needs torch's.
_PROBES = {("HEAD", "pip"): 10, ("GET", "torch"): 25}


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
    allowed = os.environ.get("UV_HTTP_TIMEOUT", "")
    for (method, project), usual in _PROBES.items():
        url = f"{index_url.rstrip('/')}/{project}/"
        seconds = max(usual, int(allowed) if allowed.isdecimal() else 0)
        try:
            timeouts = (_SECONDS_TO_CONNECT, seconds)
            requests.request(method, url, timeout=timeouts, verify=trusted_certificates())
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
