"""The data folders that ship with envsmith."""

from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]


def bundled(folder: str) -> Path:
    """They lie inside the package in a wheel, and beside it in a checkout."""
    inside = _PACKAGE / folder
    return inside if inside.is_dir() else _PACKAGE.parent / folder


def shipped_yaml(path: Path) -> Any:
    """One of envsmith's own data files, which needs no validation."""
    import yaml  # Slow to import, and --help needs none.

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load(path.read_text(encoding="utf-8"), loader)
