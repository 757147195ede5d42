"""The two questions that envsmith asks the package index itself. uv asks the rest."""

from __future__ import annotations

import os

import requests
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from envsmith.errors import UnfinishedError
from envsmith.sources.download import trusted_certificates
from envsmith.sources.urls import redact

_TIMEOUTS = (5, 10)  # To connect, and between bytes.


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


def newest_if_source_only(index_url: str, requirement: Requirement) -> Version | None:
    """The newest release that the requirement admits, if that release has no wheel at all."""
    import pypi_simple  # Slow to import, and often not needed.

    if not _is_remote(index_url):
        return None
    with pypi_simple.PyPISimple(index_url) as client:
        client.s.verify = trusted_certificates()
        try:
            files = client.get_project_page(requirement.name, timeout=_TIMEOUTS).packages
        except (requests.RequestException, pypi_simple.NoSuchProjectError, ValueError):
            return None  # This is only advice about a lock that is already made.
    has_wheel: dict[Version, bool] = {}
    for file in files:
        try:
            version = Version(file.version or "")
        except InvalidVersion:
            continue
        if not file.is_yanked and not version.is_prerelease and version in requirement.specifier:
            has_wheel[version] = has_wheel.get(version, False) or file.package_type == "wheel"
    newest = max(has_wheel, default=None)
    return newest if newest and not has_wheel[newest] else None
