"""${NAME} in a URL: filled in to reach a server, and put back before anything is stored or shown.

As in a CI log, a value is masked from the moment that it is first used. The record of those values
belongs to the process, so that no caller can forget to pass it on.
"""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

PLACEHOLDER = re.compile(r"\$\{([A-Z0-9_]+)\}")
_REMOTE_URL = re.compile(r"(?:git\+)?(?:https?|ssh|git)://[^\s'\"`<>]+")
# A lock has to state these, and they are no secret: 2.8.3.post1, v0.9, cu126, cp311.
_VERSION_OR_TAG = re.compile(r"v?\d+(\.\d+)+(\.?[a-z]+\d*)?|(cu|cp)\d+|cpu")
_INDEX = re.compile(r"(https?://[^/]+/[^/?]+/)[^?#]*(?<!\.whl)(?<!\.gz)(?<!\.zip)(?<!\.git)")
_LOGIN = re.compile(r"(?<=://)[^/]*@")
# A shorter value, such as a project's number, may occur anywhere by chance.
_UNMISTAKABLE_LENGTH = 8


@dataclass(frozen=True)
class _Use:
    name: str
    value: str
    # What must come before the value for it to be recognised.
    after: str


_used: set[_Use] = set()


def unset_in(text: str) -> list[str]:
    return [name for name in PLACEHOLDER.findall(text) if not os.environ.get(name)]


def fill_in(text: str) -> str:
    """The text with the value of each variable that is set."""
    return re.sub(r"\S*\$\{\S+", lambda word: _fill_in_word(word[0]), text)


def _fill_in_word(word: str) -> str:
    def filled(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: os.environ.get(match[1]) or match[0], text)

    for match in PLACEHOLDER.finditer(word) if _REMOTE_URL.search(filled(word)) else ():
        value = os.environ.get(match[1], "")
        if not value or _VERSION_OR_TAG.fullmatch(value):
            continue
        before = filled(word[: match.start()])
        lead = "://" if before.endswith("://") else re.findall(r"[^/?&]*/*$", before)[0]
        after = lead if len(value) < _UNMISTAKABLE_LENGTH else ""
        # Servers and clients pass it on in any of these forms.
        forms = {value, quote(value), quote(value, safe=""), unquote(value), _LOGIN.sub("", value)}
        _used.update(_Use(match[1], form, after) for form in forms)
    return filled(word)


def is_masking() -> bool:
    return bool(_used)


def masked(text: str) -> str:
    """The text with a placeholder for each value that was filled in."""
    # The longest first, since one value may hold another.
    uses = sorted(_used.copy(), key=lambda use: (-len(use.value), use.name, use.after))
    if not any(use.value in text for use in uses):
        return text
    pattern = "|".join(
        f"(?<={re.escape(use.after)})({re.escape(use.value)})" + ("(?!\\w)" if use.after else "")
        for use in uses
    )
    return re.sub(pattern, lambda match: f"${{{uses[(match.lastindex or 1) - 1].name}}}", text)


def with_placeholders(text: str) -> str:
    """The same, for text that is stored: only its URLs change, and `fill_in` restores them."""
    return _REMOTE_URL.sub(lambda url: _stored_url(url[0]), text) if _used else text


def _stored_url(url: str) -> str:
    if url.startswith("git+"):
        # The lock must notice another revision.
        revision = re.search(r"(?<=://)[^/]*/[^@]*(@.*)", url)
        end = revision.start(1) if revision else len(url)
        return "git+" + masked(url[4:end]) + url[end:]
    whole = masked(url)
    return whole if whole.startswith("${") else _beside_a_variable(url) or whole


def _beside_a_variable(url: str) -> str | None:
    """With INDEX=https://host/TOKEN/simple, https://host/TOKEN/a.whl is ${INDEX}/../a.whl."""
    address, query = re.split("(?=[?#]|$)", url, maxsplit=1)
    path = unquote(address)
    for use in sorted(_used.copy(), key=lambda use: (use.name, use.value)):
        root = unquote(use.value)
        first_folder = _INDEX.fullmatch(root)
        if first_folder and path.startswith(first_folder[1]):
            slash = "" if root.endswith("/") else "/"
            relative = quote(posixpath.relpath(path, root), safe="/+")
            return f"${{{use.name}}}{slash}{relative}{masked(query)}"
    return None
