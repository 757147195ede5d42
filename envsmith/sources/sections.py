"""The sections of the cache. Writing, expiry and pruning all go by this table."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

_HASH = "[0-9a-f]{64}"


@dataclass(frozen=True)
class _Declaration:
    description: str
    # A pattern. No entry of another name can be made.
    keys: str = _HASH
    # How many seconds a record is believed. Without one, an entry lasts until it is pruned.
    lifetime: float | None = None


class Section(Enum):
    FILES = _Declaration("downloaded wheels and sdists")
    BUILT = _Declaration("wheels built from sdists")
    COMPILING = _Declaration("object files of unfinished builds", "[0-9a-f]{16}")
    LOGS = _Declaration("logs of compiling", r"[^/]+-[^/]+-[0-9a-f]{12}\.log")
    TOOLKITS = _Declaration("CUDA toolkits")
    BYTECODE = _Declaration("bytecode of wheels")
    BLOBS = _Declaration("bases from registries")
    BASES = _Declaration("bases from the engine", rf"(sha256-)?{_HASH}\.tar")
    LAYERS = _Declaration("digests of layers, and where they were pushed")
    IMAGES = _Declaration("what the checks read from images", rf"{_HASH}\.zip")
    FACTS = _Declaration("what the checks read from packages")
    VERDICTS = _Declaration("results of checks")
    HASHES = _Declaration("hashes that an index did not give")
    # Without a token, an address may ask GitHub 60 times an hour, conditional requests included.
    RELEASES = _Declaration("lists of release assets", lifetime=3600)
    UV = _Declaration("the resolver's own cache", "")
    SCRATCH = _Declaration("work in progress", r"tmp\w{8}")

    def __str__(self) -> str:
        return self.name.lower()

    def accepts(self, key: str) -> bool:
        return re.fullmatch(self.value.keys, key) is not None
