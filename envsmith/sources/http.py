"""Requests for a package's file: credentials, certificates, retries and their errors."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from envsmith.errors import UnfinishedError
from envsmith.lockfile import Artifact
from envsmith.sources.selection import Sources
from envsmith.urls import credentials_for, redact

_PAUSES_BETWEEN_TRIES = (0.5, 1, 3)
_TIMEOUTS = (10, 60)  # To connect, and between bytes.
_CONNECTIONS = 32
T = TypeVar("T")


def trusted_certificates() -> str | bool:
    """The bundle that requests, pip or uv was told to trust; else requests' own."""
    names = ("REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE")
    return next(filter(None, map(os.environ.get, names)), True)


def _session() -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))
    return session


@dataclass(frozen=True)
class FileClient:
    sources: Sources
    session: requests.Session = field(default_factory=_session)

    def get(self, url: str, headers: Mapping[str, str] | None = None) -> requests.Response:
        """A response whose body has yet to be read."""
        known = (
            credentials_for(url, u) for u in (*self.sources.named_urls, self.sources.index_url)
        )
        response = self.session.get(
            url,
            auth=next(filter(None, known), None),
            headers={"Accept-Encoding": "identity", **(headers or {})},
            stream=True,
            timeout=_TIMEOUTS,
            verify=trusted_certificates(),
        )
        if not response.ok:
            response.close()
            response.raise_for_status()
        return response

    def persist(self, artifact: Artifact, attempt: Callable[[], T]) -> T:
        """Repeat an attempt on the artifact for as long as its failures may pass."""
        if "pypi" not in self.sources:
            message = f"{artifact.filename} is not cached, and pypi is not an allowed source"
            fix = "Add pypi to --source or ENVSMITH_SOURCES."
            raise UnfinishedError.because("source-unreachable", message, fix)
        pauses = iter(_PAUSES_BETWEEN_TRIES)
        while True:
            try:
                return attempt()
            except requests.RequestException as error:
                pause = next(pauses, None)
                if pause is None or not _is_passing(error):
                    raise _unreachable(artifact, error) from error
                time.sleep(pause)


def _is_passing(error: requests.RequestException) -> bool:
    if error.response is None:
        return not isinstance(error, requests.exceptions.SSLError)
    return error.response.status_code == 429 or error.response.status_code >= 500


def _unreachable(artifact: Artifact, error: requests.RequestException) -> UnfinishedError:
    host = urlsplit(artifact.url).hostname
    if error.response is None:
        why, fix = f"the connection to {host} failed", None
    else:
        why = f"{host} answered {error.response.status_code}"
        fix = {
            401: "Put the index's credentials in its URL or in ~/.netrc.",
            403: "Put the index's credentials in its URL or in ~/.netrc.",
            404: "The file has gone; run `envsmith lock --upgrade`.",
        }.get(error.response.status_code)
    message = f"cannot download {artifact.filename}: {why}"
    return UnfinishedError.because(
        "source-unreachable", message, fix, evidence=[redact(str(error))]
    )
