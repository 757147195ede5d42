"""What the project beside a requirements file uses, as a sign of which listed packages matter."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from envsmith.analysis.imports.user_code import users_files

# More than this is a home folder or a disk, and no project.
_MOST_FILES = 20_000
_LARGEST_READ = 1 << 20
_IMPORT = re.compile(r"""(?:^|")[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))""", re.MULTILINE)
_IMPORT_CALL = re.compile(r"""(?:import_module|__import__)\(["'](\w+)""")


def project_imports(places: Iterable[Path]) -> tuple[str, ...]:
    """The modules that the code in these files or folders imports, and its shell scripts' words."""
    words: set[str] = set()
    for place in set(places):
        paths = [place] if place.is_file() else list(islice(users_files(place), _MOST_FILES))
        if len(paths) == _MOST_FILES:
            return ()
        for path in paths:
            with suppress(OSError):
                words.update(_words_in(path))
    return tuple(sorted(words))


def _words_in(path: Path) -> Iterator[str]:
    if path.suffix not in (".py", ".ipynb", ".sh") or not os.path.isfile(path):
        return
    with path.open(errors="replace") as file:
        text = file.read(_LARGEST_READ)
    if path.suffix == ".sh":
        yield from re.findall(r"[\w-]+", text)
        return
    yield from _IMPORT_CALL.findall(text)
    for source, modules in _IMPORT.findall(text):
        yield from re.findall(r"(?<![.\w])\w+", source or modules)
