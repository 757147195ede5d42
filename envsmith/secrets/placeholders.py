"""${NAME} in a URL: filled in to reach a server, and put back before anything is stored or shown.

As in a CI log, a value is masked from the moment that it is first used. The record of those values
belongs to the process, so that no caller can forget to pass it on.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, unquote

PLACEHOLDER = re.compile(r"\$\{([A-Z0-9_]+)\}")
_REMOTE_URL = re.compile(r"(?:git\+)?(?:https?|ssh|git)://[^\s'\"`<>]+")
# A lock has to state these, and they are no secret: 2.8.3.post1, v0.9, cu126, cp311.
_VERSION_OR_TAG = re.compile(r"v?\d+(\.\d+)+(\.?[a-z]+\d*)?|(cu|cp)\d+|cpu")
_INDEX = re.compile(r"(https?://[^/]+/[^/?]+/)[^?#]*(?<!\.whl)(?<!\.gz)(?<!\.zip)(?<!\.git)")
_GIT_URL = re.compile(r"([^/]*//)((?:[^/]*@)?)([^@]*)(.*)")
_LOGIN = re.compile(r"(?<=://)[^/]*@")
_SECRET_NAME = re.compile(r"TOKEN|SECRET|KEY|PASS|AUTH|CRED|(^|_)(PAT|PW|PWD)$")
# Long and with a digit, or short and with letters of both cases around one.
_RANDOM = re.compile(r"(?=.*\d)[\w+=%-]{16,}|(?=.*[A-Z])(?=.*\d.*[a-z])[\w+=%-]{8,}")
# A shorter value, such as a project's number, may occur anywhere by chance.
_UNMISTAKABLE_LENGTH = 8


@dataclass(frozen=True)
class _Use:
    name: str
    value: str
    # What must come before the value for it to be recognised.
    after: str
    is_secret: bool


_used: set[_Use] = set()
# For a variable that holds a whole URL or more: each token in its value, with its name.
_tokens: dict[str, str] = {}


def unset_in(text: str) -> list[str]:
    return [name for name in PLACEHOLDER.findall(text) if not os.environ.get(name)]


def fill_in(text: str) -> str:
    """The text with the value of each variable that is set."""
    return re.sub(r"\S*\$\{\S+", lambda word: _fill_in_word(word[0]), text)


def _fill_in_word(word: str) -> str:
    if _REMOTE_URL.search(_with_values(word)):
        for match in PLACEHOLDER.finditer(word):
            _record(match[1], before=_with_values(word[: match.start()]))
    # ${INDEX}/../a.whl must mean the same whether or not the value ends in a slash.
    if (beside := re.fullmatch(r"(\$\{\w+\})/?(\.\./.*)", word)) and not unset_in(beside[1]):
        return f"{_with_values(beside[1]).rstrip('/')}/{_with_values(beside[2])}"
    return _with_values(word)


def _with_values(text: str) -> str:
    return PLACEHOLDER.sub(lambda match: os.environ.get(match[1]) or match[0], text)


def _record(name: str, before: str) -> None:
    value = os.environ.get(name, "")
    if not value or _VERSION_OR_TAG.fullmatch(value):
        return
    after, is_secret = "", False
    if "://" in value:
        _tokens.update(dict.fromkeys(_tokens_in(value), name))
    else:
        is_secret = bool(_SECRET_NAME.search(name) or _RANDOM.fullmatch(value) or "?" in before)
        if not is_secret or len(value) < _UNMISTAKABLE_LENGTH:
            after = "://" if before.endswith("://") else re.findall(r"[^/?&]*/*$", before)[0]
    # Servers and clients pass it on in any of these forms.
    forms = {value, quote(value), quote(value, safe=""), unquote(value)}
    if "://" in value:
        forms |= {_LOGIN.sub("", value), _LOGIN.sub("", value).partition("#")[0]}
    _used.update(_Use(name, form, after, is_secret) for form in forms)


def _tokens_in(value: str) -> set[str]:
    """The folders of its URLs that look random, and the long values of their queries."""
    found = set()
    for url in _REMOTE_URL.findall(_LOGIN.sub("", value)):
        path, _, query = url.partition("#")[0].partition("?")
        found |= set(filter(_RANDOM.fullmatch, path.partition("@")[0].split("/")[3:-1]))
        found |= set(re.findall(r"=([^&]{8,})", query))
    return {form for token in found for form in (token, unquote(token), quote(token, safe=""))}


def is_masking() -> bool:
    return bool(_used)


def variables_exposed_in(text: str) -> list[str]:
    """Name the variables with a token that is still in the text."""
    return sorted({name for token, name in _tokens.copy().items() if token in text})


def masked(text: str) -> str:
    """Make a text safe for a message, by removing every variable's value and its tokens."""
    text = _replaced(with_placeholders(text), _used.copy())
    for token in _tokens.copy():
        text = text.replace(token, "***")
    return text


def with_placeholders(text: str) -> str:
    """Make a text safe for a file. Only its URLs change, and `fill_in` restores them."""
    return _REMOTE_URL.sub(lambda url: _stored_url(url[0]), text) if _used else text


def _replaced(text: str, among: Iterable[_Use]) -> str:
    # The longest first, since one value may hold another.
    uses = sorted((use for use in among if use.value in text), key=_longest_first)
    if not uses:
        return text
    pattern = "|".join(
        f"(?<={re.escape(use.after)})({re.escape(use.value)})" + ("(?!\\w)" if use.after else "")
        for use in uses
    )
    return re.sub(pattern, lambda match: f"${{{uses[(match.lastindex or 1) - 1].name}}}", text)


def _longest_first(use: _Use) -> tuple[int, str, str, str]:
    return -len(use.value), use.name, use.after, use.value


def _stored_url(url: str) -> str:
    uses = _used.copy()
    if not url.startswith("git+"):
        whole = _replaced(url, uses)
        return whole if whole.startswith("${") else _beside_an_index(url, uses) or whole
    # A lock keeps its commit for as long as the URL is the same, so the URL must still say which
    # repository and which revision.
    scheme, login, repository, revision = _GIT_URL.findall(url)[0]
    secrets = [use for use in uses if use.is_secret]
    return _replaced(scheme + login, uses) + _replaced(repository, secrets) + str(revision)


def _beside_an_index(url: str, uses: set[_Use]) -> str | None:
    """With INDEX=https://host/TOKEN/simple, https://host/TOKEN/a.whl is ${INDEX}/../a.whl."""
    address, query = re.split("(?=[?#]|$)", url, maxsplit=1)
    path = unquote(address)
    for use in sorted(uses, key=_longest_first):
        root = unquote(use.value)
        first_folder = _INDEX.fullmatch(root)
        if first_folder and path.startswith(first_folder[1]):
            # pip fills it in as it stands, so it must suit today's value.
            slash = "" if root.endswith("/") else "/"
            relative = quote(posixpath.relpath(path, root), safe="/+")
            return f"${{{use.name}}}{slash}{relative}{_replaced(query, uses)}"
    return None
