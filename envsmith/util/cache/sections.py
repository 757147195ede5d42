"""The sections of the cache. Writing, healing, expiry and pruning all go by this table."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto

_HASH = "[0-9a-f]{64}"
_LOG = r"[^/]+-[^/]+-[0-9a-f]{12}"


class Form(Enum):
    """What an entry is on the disk."""

    FILE = auto()
    # A file whose reader would not notice damage, so the cache keeps its checksum.
    SEALED_FILE = auto()
    # One that holds only files.
    FOLDER = auto()
    TREE = auto()


@dataclass(frozen=True)
class _Declaration:
    description: str
    form: Form
    # A pattern. No entry of another name can be made.
    keys: str = _HASH
    # Names that earlier releases gave, and that another program might give too.
    former_keys: str | None = None
    # A pattern for what follows the section's name in that of its folder.
    editions: str = ""
    # How many seconds a record is believed. Without one, an entry lasts until it is pruned.
    lifetime: float | None = None


class Section(Enum):
    FILES = _Declaration("downloaded wheels and sdists", Form.FOLDER)
    BUILT = _Declaration("wheels built from sdists", Form.FOLDER)
    COMPILING = _Declaration("object files of unfinished builds", Form.TREE, "[0-9a-f]{16}")
    LOGS = _Declaration("logs of compiling", Form.FILE, rf"{_LOG}\.envsmith\.log", rf"{_LOG}\.log")
    TOOLKITS = _Declaration("CUDA toolkits", Form.FOLDER)
    BYTECODE = _Declaration("bytecode of wheels", Form.FOLDER)
    BLOBS = _Declaration("bases from registries", Form.FILE)
    BASES = _Declaration("bases from the engine", Form.SEALED_FILE, rf"(sha256-)?{_HASH}\.tar")
    LAYERS = _Declaration("digests of layers, and where they were pushed", Form.FILE)
    IMAGES = _Declaration("what the checks read from images", Form.SEALED_FILE, rf"{_HASH}\.zip")
    FACTS = _Declaration("what the checks read from packages", Form.FILE, editions=r"-\d+-\w+-\d+")
    VERDICTS = _Declaration("results of checks", Form.FILE)
    HASHES = _Declaration("hashes that an index did not give, and those of cached files", Form.FILE)
    # Without a token, an address may ask GitHub 60 times an hour, conditional requests included.
    RELEASES = _Declaration("lists of release assets", Form.FILE, lifetime=3600)
    # The whole folder is one entry.
    UV = _Declaration("the resolver's own cache", Form.TREE, "")
    SCRATCH = _Declaration("work in progress", Form.TREE, r"envsmith-\w{8}", r"tmp\w{8}")

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def of_folder(cls, name: str) -> Section | None:
        return next((s for s in cls if re.fullmatch(f"{s}{s.value.editions}", name)), None)

    @property
    def has_folders(self) -> bool:
        return self.value.form in (Form.FOLDER, Form.TREE)

    def accepts(self, key: str) -> bool:
        return re.fullmatch(self.value.keys, key) is not None
