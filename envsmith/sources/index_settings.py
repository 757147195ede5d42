"""The user's main package index, from uv's or pip's settings, and the default addresses.

Extra indexes, find-links and constraints are ignored: a lock must not depend on who made it.
"""

from __future__ import annotations

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import quote, urlsplit

from platformdirs import site_config_path, user_config_path

from envsmith.errors import UsageError
from envsmith.util.files import read_text
from envsmith.util.uv import is_switched_on


def default_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # Slow to import, and often not needed.

    return PYPI_SIMPLE_ENDPOINT


def default_conda_forge() -> str:
    from packageurl.contrib.purl2url import get_download_url

    # The library gives only the address of a file, which is CHANNEL/SUBDIR/FILE.
    url = get_download_url("pkg:conda/any@1?channel=conda-forge&subdir=noarch&type=conda")
    return str(url).rsplit("/", 2)[0]


def configured_index() -> str | None:
    return next(filter(None, _settings_by_precedence()), None)


def _settings_by_precedence() -> Iterator[str | None]:
    # uv writes a named index as NAME=URL.
    name, url = "", os.environ.get("UV_DEFAULT_INDEX", "")
    if "=" in url.partition("://")[0]:
        name, url = url.split("=", 1)
    yield _with_login(url, name)
    yield os.environ.get("UV_INDEX_URL")
    yield os.environ.get("PIP_INDEX_URL")
    yield from (_from_uv_file(path) for path in _uv_files() if os.access(path, os.R_OK))
    if os.environ.get("PIP_CONFIG_FILE") == os.devnull:
        return
    pip_files = [
        os.environ.get("PIP_CONFIG_FILE"),
        Path(sys.prefix, "pip.conf"),
        user_config_path("pip") / "pip.conf",
        Path.home() / ".pip/pip.conf",
        "/etc/pip.conf",
        site_config_path("pip") / "pip.conf",
    ]
    for path in filter(None, pip_files):
        if os.access(path, os.R_OK):
            yield _from_pip_file(Path(path))


def _uv_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if is_switched_on("UV_NO_CONFIG"):
        return []
    folders = (Path.cwd(), *Path.cwd().parents)
    near = (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml"))
    project: Iterator[Path] = islice(filter(_has_uv_settings, near), 1)
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*project, *(Path(folder, "uv/uv.toml") for folder in (str(user), *shared, "/etc"))]


def _has_uv_settings(path: Path) -> bool:
    is_there = os.path.isfile(path) and os.access(path, os.R_OK)
    return is_there and (path.name == "uv.toml" or "[tool.uv" in read_text(path))


def _with_login(url: str, index_name: str) -> str:
    """uv takes a named index's login from variables."""
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', index_name.upper())}"
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    if not (index_name and (user or password)) or "@" in urlsplit(url).netloc:
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def _unreadable(path: Path) -> UsageError:
    # The parser's own message would quote the line, which may hold a password.
    fix = "Correct the file, or name the index with --source pypi=URL."
    return UsageError.because("bad-input", f"cannot read the index setting in {path}", fix)


def _from_uv_file(path: Path) -> str | None:
    try:
        settings = tomllib.loads(read_text(path))
        if path.name == "pyproject.toml":
            settings = settings.get("tool", {}).get("uv", {})
        defaults = [
            _with_login(index["url"], index.get("name", ""))
            for index in settings.get("index", [])
            if index.get("default")
        ]
        url = settings.get("pip", {}).get("index-url") or settings.get("index-url")
    except (tomllib.TOMLDecodeError, AttributeError, KeyError, TypeError) as error:
        raise _unreadable(path) from error
    return next(iter(defaults), url)


def _from_pip_file(path: Path) -> str | None:
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(read_text(path))
    except configparser.Error as error:
        raise _unreadable(path) from error
    values = (
        parser.get(section, option, fallback=None)
        for section in ("install", "global")
        for option in ("index-url", "index_url")
    )
    return next(filter(None, values), None)
