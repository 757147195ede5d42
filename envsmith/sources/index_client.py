"""The questions that envsmith asks the package index itself. uv asks the rest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from envsmith.errors import UnfinishedError
from envsmith.lockfile import Artifact
from envsmith.sources.http import trusted_certificates
from envsmith.sources.selection import Sources
from envsmith.urls import redact

_TIMEOUTS = (5, 10)  # To connect, and between bytes.


@dataclass(frozen=True)
class IndexFile:
    version: Version
    artifact: Artifact
    is_yanked: bool


def _is_remote(index_url: str) -> bool:
    return index_url.startswith("http") and not os.environ.get("UV_OFFLINE")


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


def released_files(index_url: str, name: str) -> list[IndexFile]:
    """A project's hashed files, less pre-releases and yanked ones.

    This serves advice and searches, so an index that does not answer gives none.
    """
    try:
        files = list(_files(index_url, name))
    except (requests.RequestException, OSError, ValueError):
        return []
    return [file for file in files if not file.is_yanked and not file.version.is_prerelease]


def project_files(sources: Sources, name: str) -> list[IndexFile]:
    if "pypi" not in sources:
        fix = "Add pypi to --source or ENVSMITH_SOURCES."
        raise UnfinishedError.because("source-unreachable", "pypi is not an allowed source", fix)
    try:
        return list(_files(sources.index_url, name))
    except (requests.RequestException, OSError, ValueError) as error:
        message = f"the package index at {redact(sources.index_url)} could not be read"
        raise UnfinishedError.because(
            "source-unreachable", message, evidence=[redact(str(error))]
        ) from error


def _files(index_url: str, name: str) -> Iterator[IndexFile]:
    import pypi_simple  # Slow to import, and often not needed.

    if index_url.startswith("file:"):
        path = Path(url2pathname(urlsplit(index_url).path), name, "index.html")
        page = pypi_simple.ProjectPage.from_html(name, path.read_bytes(), path.as_uri())
    elif _is_remote(index_url):
        with pypi_simple.PyPISimple(index_url) as client:
            client.s.verify = trusted_certificates()
            try:
                page = client.get_project_page(name, timeout=_TIMEOUTS)
            except pypi_simple.NoSuchProjectError:
                return
    else:
        return
    for file in page.packages:
        try:
            version = Version(file.version or "")
            sha256 = file.digests.get("sha256", "")
            artifact = Artifact(file.filename, redact(file.url), sha256, file.size)
        except (InvalidVersion, ValueError):
            continue
        yield IndexFile(version, artifact, file.is_yanked)


def newest_if_source_only(index_url: str, requirement: Requirement) -> Version | None:
    """The newest release that the requirement admits, if that release has no wheel at all."""
    files = released_files(index_url, requirement.name)
    newest = max((f.version for f in files if f.version in requirement.specifier), default=None)
    has_wheel = any(file.version == newest and file.artifact.is_wheel for file in files)
    return None if has_wheel else newest
