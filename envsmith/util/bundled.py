"""The data folders that ship with envsmith."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def bundled(folder: str) -> Path:
    """They lie inside the package in a wheel, and beside it in a checkout."""
    inside = _PACKAGE / folder
    return inside if inside.is_dir() else _PACKAGE.parent / folder
