"""The layout of the cache's folder: its sections, and which files in it are envsmith's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

_HASH = "[0-9a-f]{64}"
_LOG = r"[^/]+-[^/]+-[0-9a-f]{12}"
MARK = ".envsmith-cache"
GATE = "prune.lock"
LOCKS, USERS = "locks", "users"
USER_NAME = re.compile("[0-9a-f]{16}")
_LOCK_NAMES = {LOCKS: re.compile(r"[a-z]+-(sha256-)?[0-9a-f]{64}(\.\w+)?"), USERS: USER_NAME}
_OWN_FOLDER = "envsmith-cache"
_IGNORED = (MARK, GATE, "lost+found", ".DS_Store")
_DRAFT = re.compile(r"\.?(.+)\.[0-9a-f]{8}\.partial")
_UV_NAME = re.compile(r"CACHEDIR\.TAG|\.gitignore|\.lock|\.tmp\w{6}|[a-z-]+-v\d+")


class Form(Enum):
    """What an entry is on the disk."""

    FILE = auto()
    # A file whose reader would not notice damage, so the cache keeps its checksum.
    SEALED_FILE = auto()
    # A folder that holds only files.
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
    # How many seconds a record stays valid. Without one, an entry lasts until it is pruned.
    lifetime: float | None = None


class Section(Enum):
    """A folder of the cache. Writing, repair, expiry and pruning all go by this table."""

    FILES = _Declaration("downloaded wheels and sdists", Form.FOLDER)
    BUILT = _Declaration("wheels built from sdists", Form.FOLDER)
    PROJECTS = _Declaration("editable wheels of your projects", Form.FILE)
    COMPILING = _Declaration("object files of unfinished builds", Form.TREE, "[0-9a-f]{16}")
    LOGS = _Declaration("compiler logs", Form.FILE, rf"{_LOG}\.envsmith\.log", rf"{_LOG}\.log")
    TOOLKITS = _Declaration("CUDA toolkits", Form.FOLDER)
    BYTECODE = _Declaration("bytecode of wheels", Form.FOLDER)
    DRY_RUNS = _Declaration("bytecode and kernels compiled in dry runs", Form.TREE)
    UNPACKED = _Declaration("large libraries, which virtual environments share", Form.TREE)
    BLOBS = _Declaration("bases from registries", Form.FILE)
    BASES = _Declaration("bases from Docker", Form.SEALED_FILE, rf"(sha256-)?{_HASH}\.tar")
    SYSTEM = _Declaration("layers of system packages", Form.SEALED_FILE)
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


class Owner(Enum):
    """Who made a file in the cache's folder."""

    ENVSMITH = auto()
    # Another program could have made it. It counts as envsmith's if nothing there is OTHER.
    UNSURE = auto()
    OTHER = auto()


@dataclass(frozen=True)
class CacheItem:
    """A file or folder in the cache's folder, and who made it."""

    path: Path
    owner: Owner
    # None for a lock, or what lies outside every section.
    section: Section | None = None


def cache_root(folder: Path) -> Path:
    """If the folder holds someone's own files, use a subfolder of it."""
    if os.path.exists(folder / MARK) or os.path.exists(folder / GATE):
        return folder
    is_taken = any(item.owner is not Owner.ENVSMITH for item in _items(folder))
    return folder / _OWN_FOLDER if is_taken else folder


def own_items(root: Path) -> list[CacheItem]:
    """List what envsmith may delete. ENVSMITH_CACHE may name a folder that holds other things."""
    items = sorted(_items(root), key=lambda item: item.path)
    is_shared = any(item.owner is Owner.OTHER for item in items)
    return [item for item in items if item.owner is Owner.ENVSMITH or not is_shared]


def is_draft(path: Path) -> bool:
    return _DRAFT.fullmatch(path.name) is not None


def _items(root: Path) -> Iterator[CacheItem]:
    for folder in _children(root):
        section = Section.of_folder(folder.name)
        if not (os.path.isdir(folder) and (section or folder.name in _LOCK_NAMES)):
            yield CacheItem(folder, Owner.OTHER)
        elif section is None:
            for path in _children(folder):
                is_lock = _LOCK_NAMES[folder.name].fullmatch(path.name)
                yield CacheItem(path, Owner.ENVSMITH if is_lock else Owner.OTHER)
        elif section is Section.UV:
            # The user's own uv keeps a folder just like it in ~/.cache.
            is_uvs = all(_UV_NAME.fullmatch(path.name) for path in _children(folder))
            yield CacheItem(folder, Owner.UNSURE if is_uvs else Owner.OTHER, section)
        else:
            yield from (
                CacheItem(path, _owner(path, section), section) for path in _children(folder)
            )


def _owner(path: Path, section: Section) -> Owner:
    draft = _DRAFT.fullmatch(path.name)
    key = draft[1] if draft else path.name.removesuffix(".part")
    if section.accepts(key):
        return Owner.ENVSMITH if os.path.isdir(path) == section.has_folders else Owner.UNSURE
    former = section.value.former_keys
    return Owner.UNSURE if former and re.fullmatch(former, key) else Owner.OTHER


def _children(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as found:
        yield from (Path(child) for child in found if child.name not in _IGNORED)
