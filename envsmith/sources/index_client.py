"""The questions that envsmith asks the package index itself. uv asks the rest."""

from __future__ import annotations

import os

import requests

from envsmith.errors import UnfinishedError
from envsmith.secrets.redaction import redact
from envsmith.sources.http import FileClient, trusted_certificates
from envsmith.sources.links import Link
from envsmith.sources.pages import project_links
from envsmith.util.uv import is_switched_on

_SECONDS_TO_CONNECT = 5
# A request, and the seconds of silence that end it. A mirror that is up has longer for a page,
# which it may first have to fetch. Every lock needs torch's.
_PROBES = {("HEAD", "pip"): 10, ("GET", "torch"): 25}


def _is_remote(index_url: str) -> bool:
    return index_url.startswith("http") and not is_switched_on("UV_OFFLINE")


def require_an_answer(index_url: str) -> None:
    """Fail early on a silent index, since uv takes two minutes to give up on one."""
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
