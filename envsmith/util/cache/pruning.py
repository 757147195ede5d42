"""What the cache holds, and removing what has not been used."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envsmith.util.cache.sections import Form, Section, is_draft, own_items
from envsmith.util.cache.store import Cache, remove


@dataclass(frozen=True)
class CacheEntry:
    """One entry of the cache, with its size and the time of its last use."""

    section: Section
    path: Path
    size: int
    last_used: float

    @property
    def is_leftover(self) -> bool:
        """Whether a killed command or a deleted environment left it, if no command is running."""
        if self.section is Section.UNPACKED:
            return not is_linked(self.path)
        return self.section is Section.SCRATCH or is_draft(self.path)


def is_linked(entry: Path) -> bool:
    """Whether an environment has the library of this entry of Section.UNPACKED."""
    return any(path.is_file() and path.stat().st_nlink > 1 for path in entry.glob("*"))


def entries(cache: Cache) -> list[CacheEntry]:
    found = []
    for item in own_items(cache.root):
        with suppress(FileNotFoundError):  # A running command has just removed it.
            if item.section:
                last_used = item.path.lstat().st_mtime
                found.append(CacheEntry(item.section, item.path, _size(item.path), last_used))
    return found


def usage(cache: Cache) -> dict[str, Any]:
    """Count the entries and bytes of each section, as the JSON of `envsmith cache show`."""
    found, sections = entries(cache), {}
    for section in Section:
        if sizes := [entry.size for entry in found if entry.section is section]:
            sections[str(section)] = {"entries": len(sizes), "bytes": sum(sizes)}
    total = sum(entry.size for entry in found)
    return {"path": str(cache.root), "bytes": total, "sections": sections}


def prune(
    cache: Cache, *, unused_for: float | None, max_size: int | None, dry_run: bool
) -> list[CacheEntry]:
    """Remove leftovers, what is older than `unused_for` seconds, then the oldest until it fits."""
    if not cache.root.is_dir():
        return []
    with cache.alone():
        present = sorted(entries(cache), key=lambda entry: (not entry.is_leftover, entry.last_used))
        size, now = sum(entry.size for entry in present), time.time()
        chosen = []
        for entry in present:
            is_old = unused_for is not None and entry.last_used <= now - unused_for
            if entry.is_leftover or is_old or (max_size is not None and size > max_size):
                chosen.append(entry)
                size -= entry.size
        if not dry_run:
            locks = [item.path for item in own_items(cache.root) if item.section is None]
            folders = (entry.path for entry in present if entry.section.value.form is Form.FOLDER)
            drafts = [path for folder in folders for path in folder.glob(".*") if is_draft(path)]
            for path in [*drafts, *locks, *(entry.path for entry in chosen)]:
                remove(path)
        return chosen


def _size(path: Path) -> int:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    return sum(
        Path(folder, name).lstat().st_size for folder, _, names in os.walk(path) for name in names
    )
