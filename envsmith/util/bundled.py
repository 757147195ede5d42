"""The files that ship with envsmith."""

import sys
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def bundled(folder: str) -> Path:
    """They lie inside the package in a wheel, and beside it in a checkout."""
    inside = _PACKAGE / folder
    return inside if inside.is_dir() else _PACKAGE.parent / folder


@cache
def own_files() -> object:
    """A value that changes with envsmith's code, its data or its Python, for the cache's keys."""
    paths = {*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("*.yaml"), *bundled("matrices").iterdir()}
    stamps = ((str(path), (facts := path.stat()).st_size, facts.st_ctime_ns) for path in paths)
    return sys.version, sorted(stamps)
