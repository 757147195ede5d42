"""The parts of URLs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envsmith.secrets.placeholders import fill_in
from envsmith.secrets.redaction import redact


def is_well_formed(url: str) -> bool:
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False


def host_of(url: str) -> str | None:
    return urlsplit(fill_in(url).removeprefix("git+")).hostname


def credentials_for(url: str, index_url: str) -> tuple[str, str] | None:
    """Return the index's credentials, if `url` is on the same server."""
    index = urlsplit(index_url)
    if index.username is None or "${" in index.netloc or not is_same_server(url, index_url):
        return None
    return unquote(index.username), unquote(index.password or "")


def is_same_server(one: str, other: str) -> bool:
    first, second = (urlsplit(redact(fill_in(url)).lower()) for url in (one, other))
    return (first.scheme, first.netloc) == (second.scheme, second.netloc)


def is_url(text: str) -> bool:
    return bool(re.match(r"[a-z+]+://", fill_in(text)))


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def local_path(url: str) -> Path | None:
    """Return the path of a file: URL, and None for any other."""
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname  # Slow to import.

    return Path(url2pathname(urlsplit(url).path))


@dataclass(frozen=True)
class GitUrl:
    """A git repository, with the revision and subdirectory to install from."""

    repository: str
    revision: str | None
    subdirectory: str | None

    @classmethod
    def parse(cls, url: str) -> GitUrl:
        """Parse pip's form: git+https://host/path@revision#subdirectory=folder."""
        parts = urlsplit(url.removeprefix("git+"))
        path, _, revision = parts.path.partition("@")
        folder = re.search(r"(?:^|&)subdirectory=([^&]+)", parts.fragment)
        repository = f"{parts.scheme}://{parts.netloc}{path}"
        return cls(repository, unquote(revision) or None, folder[1] if folder else None)

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        folder = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"git+{self.repository}{revision}{folder}"
