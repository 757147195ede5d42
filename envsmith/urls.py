"""Keep credentials out of everything that is stored or shown."""

from __future__ import annotations

import re
from urllib.parse import unquote, urlsplit

_USERINFO = re.compile(r"(?<=:/)/?[^/\s]*@")


def redact(text: str) -> str:
    """Remove the user name and password from every URL in the text."""
    return _USERINFO.sub("/", text)


def credentials_for(url: str, index_url: str) -> tuple[str, str] | None:
    """The index's credentials, if `url` is on the same server."""
    index, file = urlsplit(index_url), urlsplit(url)
    same_server = (index.scheme, index.hostname, index.port) == (
        file.scheme,
        file.hostname,
        file.port,
    )
    if index.username is None or not same_server:
        return None
    return unquote(index.username), unquote(index.password or "")
