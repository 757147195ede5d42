"""What the cache holds, and removing what has not been used."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envsmith.sources.cache import Cache
from envsmith.sources.sections import Section

SECTIONS = {str(section): section.value.description for section in Section}
# ENVSMITH_CACHE may name a folder that holds other things too, so only our own names are touched.
_SECTION_FOLDER = re.compile(r"facts(?=-\d+-\w+-\d+$)|\w+$")
_ENTRY = re.compile(r"\.?(sha256-)?[0-9a-f]{64}(\..*)?")
_SCRATCH = re.compile(r"tmp\w{8}")
_LOCK = re.compile(r"\w+-(sha256-)?[0-9a-f]{64}(\.\w+)?|[0-9a-f]{16}")
_DRAFT_PATTERN = ".*.partial"


@dataclass(frozen=True)
class Entry:
    section: str
    path: Path
    size: int
    last_used: float
    # Left by a command that was killed, unless one is running now.
    is_debris: bool = False


def entries(cache: Cache) -> list[Entry]:
    found = []
    for section, path, is_debris in _paths(cache.root):
        with suppress(FileNotFoundError):  # A running command has just removed it.
            found.append(Entry(section, path, _size(path), path.lstat().st_mtime, is_debris))
    return found


def prune(
    cache: Cache, *, unused_for: float | None, max_size: int | None, dry_run: bool
) -> list[Entry]:
    """Remove debris, what is older than `unused_for` seconds, then the oldest until it fits."""
    if not cache.root.is_dir():
        return []
    with cache.alone():
        present = sorted(entries(cache), key=lambda entry: (not entry.is_debris, entry.last_used))
        size, now = sum(entry.size for entry in present), time.time()
        chosen = []
        for entry in present:
            is_old = unused_for is not None and entry.last_used <= now - unused_for
            if entry.is_debris or is_old or (max_size is not None and size > max_size):
                chosen.append(entry)
                size -= entry.size
        if not dry_run:
            locks = [p for name in ("locks", "users") for p in _named(cache.root / name, _LOCK)]
            drafts = [
                draft
                for entry in present
                if entry.section in ("files", "built", "bytecode", "toolkits")
                for draft in entry.path.glob(_DRAFT_PATTERN)
            ]
            for path in [*drafts, *locks, *(entry.path for entry in chosen)]:
                _remove(path)
        return chosen


def _paths(root: Path) -> Iterator[tuple[str, Path, bool]]:
    for folder in sorted(root.iterdir()) if root.is_dir() else ():
        match = _SECTION_FOLDER.match(folder.name)
        section = match[0] if match else ""
        if section == "uv":
            if (folder / "CACHEDIR.TAG").exists():
                yield section, folder, False
        elif section == "scratch":
            yield from ((section, path, True) for path in _named(folder, _SCRATCH))
        elif section in SECTIONS:
            yield from ((section, p, p.suffix == ".partial") for p in _named(folder, _ENTRY))


def _named(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [p for p in folder.iterdir() if pattern.fullmatch(p.name)] if folder.is_dir() else []


def _size(path: Path) -> int:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    return sum(
        Path(folder, name).lstat().st_size for folder, _, names in os.walk(path) for name in names
    )


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
