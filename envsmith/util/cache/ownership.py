"""What in a folder is envsmith's. ENVSMITH_CACHE may name one that holds other things too."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from envsmith.util.cache.sections import Section

MARK = ".envsmith-cache"
GATE = "prune.lock"
LOCKS, USERS = "locks", "users"
USER_NAME = re.compile("[0-9a-f]{16}")
_LOCK_NAMES = {LOCKS: re.compile(r"[a-z]+-(sha256-)?[0-9a-f]{64}(\.\w+)?"), USERS: USER_NAME}
_OWN_FOLDER = "envsmith-cache"
_IGNORED = (MARK, GATE, "lost+found", ".DS_Store")
_DRAFT = re.compile(r"\.?(.+)\.[0-9a-f]{8}\.partial")
_UV_NAME = re.compile(r"CACHEDIR\.TAG|\.gitignore|\.lock|\.tmp\w{6}|[a-z-]+-v\d+")


class Owner(Enum):
    ENVSMITH = auto()
    # Another program could have made it. It is envsmith's if nothing in the folder is a stranger's.
    UNSURE = auto()
    STRANGER = auto()


@dataclass(frozen=True)
class Item:
    path: Path
    owner: Owner
    # None for a lock, or what lies outside every section.
    section: Section | None = None


def cache_root(folder: Path) -> Path:
    """Among someone's own files, the cache takes a folder to itself."""
    if os.path.exists(folder / MARK) or os.path.exists(folder / GATE):
        return folder
    is_taken = any(item.owner is not Owner.ENVSMITH for item in _items(folder))
    return folder / _OWN_FOLDER if is_taken else folder


def own_items(root: Path) -> list[Item]:
    items = sorted(_items(root), key=lambda item: item.path)
    is_shared = any(item.owner is Owner.STRANGER for item in items)
    return [item for item in items if item.owner is Owner.ENVSMITH or not is_shared]


def is_draft(path: Path) -> bool:
    return _DRAFT.fullmatch(path.name) is not None


def _items(root: Path) -> Iterator[Item]:
    for folder in _children(root):
        section = Section.of_folder(folder.name)
        if not (os.path.isdir(folder) and (section or folder.name in _LOCK_NAMES)):
            yield Item(folder, Owner.STRANGER)
        elif section is None:
            for path in _children(folder):
                is_lock = _LOCK_NAMES[folder.name].fullmatch(path.name)
                yield Item(path, Owner.ENVSMITH if is_lock else Owner.STRANGER)
        elif section is Section.UV:
            # The user's own uv keeps a folder just like it in ~/.cache.
            is_uvs = all(_UV_NAME.fullmatch(path.name) for path in _children(folder))
            yield Item(folder, Owner.UNSURE if is_uvs else Owner.STRANGER, section)
        else:
            yield from (Item(path, _owner(path, section), section) for path in _children(folder))


def _owner(path: Path, section: Section) -> Owner:
    draft = _DRAFT.fullmatch(path.name)
    key = draft[1] if draft else path.name.removesuffix(".part")
    if section.accepts(key):
        return Owner.ENVSMITH if os.path.isdir(path) == section.has_folders else Owner.UNSURE
    former = section.value.former_keys
    return Owner.UNSURE if former and re.fullmatch(former, key) else Owner.STRANGER


def _children(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as found:
        yield from (Path(child) for child in found if child.name not in _IGNORED)
