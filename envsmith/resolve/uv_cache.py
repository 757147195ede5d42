"""Where uv caches what an index says, and for how long it may trust that."""

from __future__ import annotations

import itertools
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from envsmith.secrets.placeholders import masked
from envsmith.secrets.redaction import redact
from envsmith.sources.index_settings import default_index
from envsmith.sources.ranged import Remote
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import cache_key
from envsmith.util.urls import credentials_for

# Filling a second cache costs about one run, and most commands end within these.
_RUNS_BEFORE_A_SEARCH = 3
_FOR_EVER = "max-age=365000000, immutable"
_LOGIN_VARIABLES = ("UV_INDEX_MAIN_USERNAME", "UV_INDEX_MAIN_PASSWORD")


@dataclass(frozen=True)
class CacheUse:
    """What one run of uv is told about caching."""

    folder: Path
    # The main index's entry in uv.toml. Without one, its server's headers decide.
    main_index: Mapping[str, Any] | None = None
    # What to add to each other index's entry.
    other_indexes: Mapping[str, Any] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)


class UvCache:
    """uv's cache for one command.

    Many mirrors forbid caching, and a search runs uv dozens of times. So it then gets a cache of
    its own, in which each page is kept until the command ends.
    """

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._runs = itertools.count()

    def expect_a_search(self) -> None:
        self._runs = itertools.count(_RUNS_BEFORE_A_SEARCH)

    def folder(self, urls: Sequence[str] = ()) -> Path:
        """It is a temporary one if a URL holds a token, since uv stores URLs."""
        has_token = any(map(_has_token, (self._remote.sources.chosen_index or "", *urls)))
        return self._temporary if has_token else self._remote.cache.folder(Section.UV)

    def next_use(self, urls: Sequence[str]) -> CacheUse:
        """`urls` are those of the other indexes and pages that the run reads."""
        sources, cache = self._remote.sources, self._remote.cache
        is_search = next(self._runs) >= _RUNS_BEFORE_A_SEARCH
        # Only uv.toml can set a lifetime, and no secret may be written there.
        if is_search and not _has_token(sources.index_url) and not self._may_keep_pages:
            policy = {"cache-control": {"api": _FOR_EVER, "files": _FOR_EVER}}
            main = {"name": "main", "url": redact(sources.index_url), **policy}
            login = credentials_for(sources.index_url, sources.index_url) or ()
            variables = dict(zip(_LOGIN_VARIABLES, login, strict=False))
            return CacheUse(self._temporary, main, policy, variables)
        if sources.chosen_index:
            return CacheUse(self.folder(urls))
        # The public index never replaces a file and says so, but a proxy may drop that header.
        url = cache.remembered(Section.VERDICTS, cache_key("default index"), default_index)
        return CacheUse(self.folder(urls), {"url": url, "cache-control": {"files": _FOR_EVER}})

    @cached_property
    def _may_keep_pages(self) -> bool:
        from envsmith.sources.pages import allows_caching  # Slow to import.

        return allows_caching(self._remote.client)

    @cached_property
    def _temporary(self) -> Path:
        folder = tempfile.mkdtemp(prefix="envsmith-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)


def _has_token(url: str) -> bool:
    """Whether a variable's value is left in it once its login is removed."""
    return masked(redact(url)) != redact(url)
