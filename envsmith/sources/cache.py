"""The cache. Everything in it is named by its content or its inputs, and can be made again."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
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
from envsmith.files import write_json
from envsmith.sources.sections import Section


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def default(cls) -> Cache:
        root = Path(os.environ.get("ENVSMITH_CACHE") or user_cache_path("envsmith"))
        return cls(root.expanduser().absolute())

    def folder(self, section: Section) -> Path:
        return self._folder(str(section))

    def entry(self, section: Section, key: str) -> Path:
        if not section.accepts(key):
            raise ValueError(f"{key!r} is no key of the cache's {section}")
        path = self.folder(section) / key
        mark_used(path)
        return path

    @contextmanager
    def exclusive(self, section: Section, key: str) -> Iterator[Path]:
        """An entry that no other process is making meanwhile."""
        with FileLock(self._folder("locks") / f"{section}-{key}"):
            yield self.entry(section, key)

    def recall(self, section: Section, key: str) -> Any:
        """The JSON value that was kept. None if there is none, or it is damaged or too old."""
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
        """A JSON value that is computed once, and again if its record is damaged."""
        with self.exclusive(section, key):
            if (value := self.recall(section, key)) is None:
                value = json.loads(json.dumps(compute()))
                self.keep(section, key, value)
            return value

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the cache's file system."""
        with tempfile.TemporaryDirectory(dir=self.folder(Section.SCRATCH)) as folder:
            yield Path(folder)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep pruning away. The mark is a held lock, so a killed process leaves none."""
        with ExitStack() as stack:
            # Where no mark can be written, nothing can be pruned either.
            with suppress(OSError), self._gate():
                mark = self._folder("users") / secrets.token_hex(8)
                stack.callback(mark.unlink, missing_ok=True)
                stack.enter_context(FileLock(mark))
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Fail if any command is using the cache, and make those that start now wait."""
        with self._gate():
            for mark in self._folder("users").iterdir():
                try:
                    FileLock(mark).acquire(blocking=False).lock.release()
                except Timeout as error:
                    message = f"another envsmith command is using {self.root}"
                    raise UnfinishedError.because("cache-busy", message) from error
            yield

    def _folder(self, name: str) -> Path:
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def _gate(self) -> FileLock:
        self.root.mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "prune.lock")


def mark_used(path: Path) -> None:
    """Pruning goes by this date. Access times will not do, since most mounts skip them."""
    with suppress(OSError):
        os.utime(path)


def cache_key(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
