"""The cache. Everything in it is named by its content or its inputs, and can be made again."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def default(cls) -> Cache:
        root = Path(os.environ.get("ENVSMITH_CACHE") or user_cache_path("envsmith"))
        return cls(root.expanduser().absolute())

    def entry(self, section: str, key: str) -> Path:
        folder = self.root / section
        folder.mkdir(parents=True, exist_ok=True)
        return folder / key

    @contextmanager
    def exclusive(self, section: str, key: str) -> Iterator[Path]:
        """An entry that no other process is making meanwhile."""
        with FileLock(self.entry("locks", f"{section}-{key}")):
            yield self.entry(section, key)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the cache's file system."""
        with tempfile.TemporaryDirectory(dir=self.entry("scratch", "")) as folder:
            yield Path(folder)


def cache_key(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
