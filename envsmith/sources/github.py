"""The wheels attached to a repository's releases on GitHub."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import quote

import requests

from envsmith.errors import UnreachableError
from envsmith.findings import finding
from envsmith.secrets.redaction import redact
from envsmith.sources.http import FileClient, RefusedError
from envsmith.sources.links import Link, release_in, valid_sha256
from envsmith.sources.selection import Sources
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key
from envsmith.util.urls import is_same_server

_SITE = "https://github.com"
_API = "https://api.github.com"
_ACCEPT = {"Accept": "application/vnd.github+json"}
# Half of the most that GitHub allows, since each release lists up to hundreds of assets.
_RELEASES_A_PAGE = 50
_MOST_PAGES = 40


def release_wheels(
    repository: str, client: FileClient, cache: Cache, *, afresh: bool = False
) -> list[Link] | None:
    """Return None if a mirror has the downloads but not the API."""
    address = redact(client.sources.address("github"))
    key = cache_key(address, repository)
    if not afresh and (assets := cache.recall(Section.RELEASES, key)) is not None:
        return list(_links(assets, client.sources))
    if client.sources.mirrors.get("github"):
        apis, absent = [address, f"{address}/api/v3"], [403, 404]
    else:
        apis, absent = [_API], []
    for api in apis:
        url = f"{api}/repos/{repository}/releases?per_page={_RELEASES_A_PAGE}"
        if (assets := _assets(url, client, absent)) is not None:
            cache.keep(Section.RELEASES, key, assets)
            return list(_links(assets, client.sources))
    return None


def asset_link(repository: str, tag: str, filename: str, sources: Sources) -> Link:
    """Return where an asset would be, without asking whether it exists."""
    release = release_in(filename)
    assert release
    url = f"{sources.address('github')}/{repository}/releases/download/{tag}/{quote(filename)}"
    return Link(*release, filename, redact(url), "github")


def api_headers(url: str) -> dict[str, str]:
    """The token is for GitHub itself, never for a mirror."""
    # Enterprise Server and Gitea give their jobs a GITHUB_TOKEN of their own.
    issuer = os.environ.get("GITHUB_SERVER_URL") or _SITE
    token = is_same_server(issuer, _SITE) and os.environ.get("GITHUB_TOKEN")
    token = token or os.environ.get("GH_TOKEN")
    is_for_github = token and is_same_server(url, _API)
    return _ACCEPT | ({"Authorization": f"Bearer {token}"} if is_for_github else {})


def _page(url: str, client: FileClient, absent: Collection[int]) -> requests.Response | None:
    headers = api_headers(url)
    try:
        return client.listing(url, "github", headers, absent)
    except RefusedError as error:
        if error.status >= 500 or "Authorization" not in headers:
            raise
    # The releases are public, so a token that is expired or rate limited is not needed.
    return client.listing(url, "github", _ACCEPT, absent)


def _assets(url: str, client: FileClient, absent: Collection[int]) -> list[list[Any]] | None:
    assets: list[list[Any]] = []
    for number in range(_MOST_PAGES):
        response = _page(url, client, () if number else absent)
        if response is None:
            return None
        try:
            assets += [
                [asset["name"], asset["browser_download_url"], asset.get("digest"), asset["size"]]
                for release in response.json()
                if not release.get("draft")
                for asset in release["assets"]
                if asset.get("state", "uploaded") == "uploaded"
            ]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            found = finding("source-unreachable", f"{url} did not answer with a list of releases")
            raise UnreachableError(found, "github") from error
        following = response.links.get("next", {}).get("url")
        if following is None:
            break
        # A mirror passes GitHub's own address on.
        query = following.partition("?")[2]
        url = following if is_same_server(following, url) else f"{url.partition('?')[0]}?{query}"
    return assets


def _links(assets: list[list[Any]], sources: Sources) -> Iterator[Link]:
    for filename, url, digest, size in assets:
        if filename.endswith(".whl") and (release := release_in(filename)):
            sha256 = valid_sha256((digest or "").removeprefix("sha256:"))
            address = redact(sources.on_mirror("github", url))
            yield Link(*release, filename, address, "github", sha256, size)
