"""The cache. Everything in it is named by its content or its inputs, and can be made again."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from envsmith.errors import UnfinishedError
from envsmith.util.cache.sections import (
    GATE,
    LOCKS,
    MARK,
    USER_NAME,
    USERS,
    Form,
    Section,
    cache_root,
)
from envsmith.util.files import write_json


@dataclass(frozen=True)
class Cache:
    """The cache's folder, which several processes can use at once."""

    root: Path

    @classmethod
    def default(cls) -> Cache:
        root = Path(os.environ.get("ENVSMITH_CACHE") or user_cache_path("envsmith"))
        return cls(cache_root(root.expanduser().absolute()))

    def folder(self, section: Section) -> Path:
        path = self._folder(str(section))
        mark_used(path)
        return path

    def path(self, section: Section, key: str, edition: str = "") -> Path:
        """Return an entry's path for reading, and create nothing."""
        return self.root / f"{section}{edition}" / key

    def entry(self, section: Section, key: str, edition: str = "") -> Path:
        """Return an entry's path for writing, and mark it as used."""
        path = self.path(section, key, edition)
        if not section.accepts(key) or Section.of_folder(path.parent.name) is not section:
            raise ValueError(f"{key!r} is no key of the cache's {section}{edition}")
        self._folder(path.parent.name)
        _clear_obstacles(path, section)
        mark_used(path)
        return path

    @contextmanager
    def exclusive(self, section: Section, key: str) -> Iterator[Path]:
        """Lock an entry, so that no other process makes it meanwhile."""
        with _lock(self._folder(LOCKS) / f"{section}-{key}"):
            if section.value.form is Form.SEALED_FILE:
                yield from self._sealed(section, key)
            else:
                yield self.entry(section, key)

    def _sealed(self, section: Section, key: str) -> Iterator[Path]:
        """Delete the file if its checksum has changed. An untouched one is not hashed again."""
        seal = cache_key("seal", str(section), key)
        stamp, checksum = self.recall(Section.HASHES, seal) or (None, None)
        path = self.path(section, key)
        if path.is_file() and stamp != _stamp(path) and checksum != sha256_of(path):
            path.unlink()
        before = _stamp(path) if self.entry(section, key).exists() else None
        yield path
        if path.exists():
            checksum = checksum if _stamp(path) == before else sha256_of(path)
            self.keep(Section.HASHES, seal, [_stamp(path), checksum])

    def sha256_of(self, path: Path) -> str:
        """A file is read again only when something has touched it."""
        key = _stamp(path)
        if (sha256 := self.recall(Section.HASHES, key)) is None:
            sha256 = sha256_of(path)
            self.keep(Section.HASHES, key, sha256)
        return str(sha256)

    def recall(self, section: Section, key: str) -> Any:
        """Return the JSON value that was kept, or None if it is absent, damaged or too old."""
        lifetime = section.value.lifetime
        with suppress(OSError, ValueError, TypeError):
            checksum, value = json.loads(self.entry(section, key).read_bytes())
            if checksum != cache_key(value):
                return None
            if lifetime is None:
                return value
            written, value = value
            return value if 0 <= time.time() - written < lifetime else None
        return None

    def keep(self, section: Section, key: str, value: Any) -> None:
        if section.value.lifetime is not None:
            value = [time.time(), value]  # The file's own date is that of its last use.
        with suppress(OSError):  # A full or read-only cache costs only time.
            write_json(self.entry(section, key), [cache_key(value), value])

    def remembered(self, section: Section, key: str, compute: Callable[[], Any]) -> Any:
        """Compute a JSON value once, and again only if its record is damaged."""
        with self.exclusive(section, key):
            if (value := self.recall(section, key)) is None:
                value = json.loads(json.dumps(compute()))
                self.keep(section, key, value)
            return value

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Make a temporary folder on the cache's file system."""
        parent = self.folder(Section.SCRATCH)
        with tempfile.TemporaryDirectory(prefix="envsmith-", dir=parent) as folder:
            yield Path(folder)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Prevent pruning. The mark is a held lock, so a killed process leaves none."""
        with ExitStack() as stack:
            # Where no mark can be written, nothing can be pruned either.
            with suppress(OSError), self._gate():
                mark = self._folder(USERS) / secrets.token_hex(8)
                stack.callback(mark.unlink, missing_ok=True)
                stack.enter_context(FileLock(mark))
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Fail if any command is using the cache, and make those that start now wait."""
        with self._gate():
            marks = self._folder(USERS).iterdir()
            for mark in (m for m in marks if USER_NAME.fullmatch(m.name) and m.is_file()):
                try:
                    FileLock(mark).acquire(blocking=False).lock.release()
                except Timeout as error:
                    message = f"another envsmith command is using {self.root}"
                    raise UnfinishedError.because("cache-busy", message) from error
            yield

    def _folder(self, name: str) -> Path:
        if not (self.root / name).is_dir():
            self.root.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # It may be another user's.
                (self.root / MARK).touch(exist_ok=False)
            (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def _gate(self) -> FileLock:
        self.root.mkdir(parents=True, exist_ok=True)
        return _lock(self.root / GATE)


def _lock(path: Path) -> FileLock:
    if path.is_dir():
        remove(path)
    return FileLock(path)


def _clear_obstacles(path: Path, section: Section) -> None:
    """No writer could replace a folder with a file, or the other way round."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(path.stat().st_mode) != section.has_folders:
            remove(path)
        elif section.value.form is Form.FOLDER:
            for inner in filter(Path.is_dir, path.iterdir()):
                remove(inner)


def _stamp(path: Path) -> str:
    """It changes whenever the file is written or replaced."""
    status = path.stat()
    return cache_key(path.name, status.st_ino, status.st_size, status.st_ctime_ns)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def mark_used(path: Path) -> None:
    """Pruning goes by this date. Access times will not do, since most mounts skip them."""
    with suppress(OSError):
        os.utime(path)


def cache_key(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
