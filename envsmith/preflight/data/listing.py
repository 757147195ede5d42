"""The data files that a path or a pattern names, and what was skipped there.

`glob` and `os.walk` keep quiet about a folder that they cannot list, and go round loops of links.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from envsmith.preflight.data.files import reader_of

# What is left of a pattern, a name at a time. An empty one takes all that is there.
Pattern = tuple[str, ...]
_ANY_DEPTH = "**"
# What `datasets`, a saved tokenizer, git and the hub's client put beside the data.
_NOT_DATA = {
    *("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "README.md"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model", "config.json"),
    *("chat_template.jinja", ".git", ".cache"),
}


@dataclass
class DataFiles:
    """The files that were found, and notes on what was skipped."""

    files: list[Path] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


def data_files(name: str) -> DataFiles:
    path, listing = Path(os.path.expanduser(name)), DataFiles()
    is_pattern = has_wildcards(name) and not os.path.lexists(path)
    waiting = [(Path(), _pattern(path)) if is_pattern else (path, ())]
    # Two links may lead to one folder.
    entered: set[tuple[str, Pattern]] = set()
    while waiting:
        place, pattern = waiting.pop()
        try:
            if not place.is_dir():
                if place.is_symlink():
                    place.stat()  # It may have led to a folder, on a disk that is not mounted.
                if not pattern and place.exists():
                    listing.files.append(place)
            elif (visit := (os.path.realpath(place), pattern)) not in entered:
                entered.add(visit)
                waiting += reversed(_next_steps(place, pattern, listing))
        except OSError as error:
            subject = f"the link {place}" if os.path.islink(place) else place
            listing.unchecked.append(f"{subject}: {error.strerror}")
    return listing


def has_wildcards(name: str) -> bool:
    return any(character in name for character in "*?[")


def _pattern(path: Path) -> Pattern:
    """`datasets` takes `**.json` for `**/*.json`, and a last `**` adds nothing to a folder."""
    parts = Path(re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", path.as_posix())).parts
    return parts[:-1] if parts[-1] == _ANY_DEPTH else parts


def _next_steps(folder: Path, pattern: Pattern, listing: DataFiles) -> list[tuple[Path, Pattern]]:
    if not pattern:
        return [(path, ()) for path in _contents(folder, listing)]
    first, rest = pattern[0], pattern[1:]
    if first == _ANY_DEPTH:
        inner = (folder / name for name in sorted(os.listdir(folder)))
        deeper = (path for path in inner if not os.path.isfile(path) and _is_shown(path, listing))
        return [(folder, rest), *((path, pattern) for path in deeper)]
    if not has_wildcards(first):
        return [(folder / first, rest)]
    matches = (folder / name for name in sorted(os.listdir(folder)) if fnmatch(name, first))
    return [(path, rest) for path in matches if first[0] == "." or _is_shown(path, listing)]


def _contents(folder: Path, listing: DataFiles) -> list[Path]:
    saved = _saved_files(folder)
    contents = []
    for name in sorted({*os.listdir(folder), *saved} - _NOT_DATA):
        path = folder / name
        if name.endswith(".lock") or not _is_shown(path, listing):
            continue
        if name in saved and not os.path.lexists(path):
            listing.unchecked.append(f"{path}: state.json lists it, and it is missing")
        elif not saved or name in saved or os.path.isdir(path):
            contents.append(path)
        elif not fnmatch(name, "cache-*.arrow"):  # Those are of other transformations.
            listing.unchecked.append(f"{path}: state.json does not list it")
    return contents


def _saved_files(folder: Path) -> set[str]:
    """Return the files that a saved dataset lists. With no such list, every file is read."""
    try:
        listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
        return {Path(entry["filename"]).name for entry in listed}
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return set()


def _is_shown(path: Path, listing: DataFiles) -> bool:
    """Tell whether a wildcard matches this path, and note it if it is skipped but may be data."""
    if path.name.startswith("."):
        if path.name not in _NOT_DATA and (os.path.isdir(path) or reader_of(path)):
            listing.unchecked.append(f"{path}: it is hidden")
        return False
    if os.path.islink(path) and path.parent.resolve().is_relative_to(os.path.realpath(path)):
        listing.unchecked.append(f"the link {path}: it leads back to a folder that holds it")
        return False
    return True
