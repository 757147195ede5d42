"""The local files that a lock names. They are written from its folder, so a project can move."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from envsmith.util.urls import local_path

_ABSOLUTE_URL = re.compile(r"(?<!git\+)file:///[^\s#]+")
_RELATIVE_URL = re.compile(r"(?:^|(?<=@ ))file:(?!/)([^\s#]+)")


@dataclass(frozen=True)
class LocalPaths:
    """How the lock's file spells each path and file: URL, by what that is from here.

    A lock is thus written as it was read, and has one digest wherever it lies.
    """

    paths: dict[str, str] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)

    def written_path(self, path: str) -> str:
        return self.paths.get(path, path)

    def written_urls(self, text: str) -> str:
        if not (self.urls and re.fullmatch(r"([^@]+@ )?file:.*", text)):
            return text
        return _ABSOLUTE_URL.sub(lambda url: self.urls.get(url[0], url[0]), text)

    def read_path(self, written: str, folder: Path) -> str:
        """A lock of format 1 has it from the folder where `lock` ran, which may be this one."""
        if not _is_relative(written) or _is_current(folder):
            return written
        beside = folder / written
        if os.path.exists(written) and not (os.path.exists(beside) or written.startswith("..")):
            return written
        here = os.path.relpath(beside)
        self.paths[here] = written
        return here

    def read_urls(self, text: str, folder: Path) -> str:
        def absolute(match: re.Match[str]) -> str:
            url = Path(os.path.abspath(folder / unquote(match[1]))).as_uri()
            self.urls[url] = match[0]
            return url

        return _RELATIVE_URL.sub(absolute, text)

    def add_path(self, path: str, folder: Path) -> str:
        """For a new lock in `folder`."""
        if _is_relative(path) and not _is_current(folder) and _moves_with(folder, Path(path)):
            self.paths[path] = Path(os.path.relpath(path, folder)).as_posix()
        return path

    def add_urls(self, urls: Iterable[str], folder: Path) -> None:
        for url in (url.partition("#")[0] for url in urls):
            if (path := local_path(url)) and _moves_with(folder, path):
                self.urls[url] = f"file:{quote(Path(os.path.relpath(path, folder)).as_posix())}"


def _is_relative(path: str) -> bool:
    return not os.path.isabs(os.path.expanduser(path))


def _is_current(folder: Path) -> bool:
    return folder.resolve() == Path.cwd()


def _moves_with(folder: Path, path: Path) -> bool:
    """Whether it is in the lock's folder, or both are in the current one."""
    lock, file = Path(os.path.abspath(folder)), Path(os.path.abspath(path))
    is_in_project = lock.is_relative_to(Path.cwd())
    return file.is_relative_to(lock) or (
        is_in_project and (file.is_relative_to(Path.cwd()) or not path.is_absolute())
    )
