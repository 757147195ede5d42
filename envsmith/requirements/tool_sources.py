"""What uv's and Poetry's tables say alike about where a package comes from."""

from __future__ import annotations

from packaging.requirements import Requirement

from envsmith.model.target import Release, Target
from envsmith.requirements.toml_nodes import TomlNode

_LINUXES = [
    Target((), Release(3, minor), Release(2, 28), machine)
    for minor in range(8, 16)
    for machine in ("x86_64", "aarch64")
]


def holds_on_some_linux(requirement: Requirement) -> bool:
    return any(target.admits(requirement) for target in _LINUXES)


def holds_on_every_linux(requirement: Requirement) -> bool:
    return all(target.admits(requirement) for target in _LINUXES)


def location_of(source: TomlNode) -> str | None:
    """The table's repository, URL or path, as a requirements file would give it."""
    folder = source["subdirectory"].text()
    fragment = f"subdirectory={folder}" if folder else ""
    if repository := source["git"].text():
        revision = (source["rev"] or source["tag"] or source["branch"]).text()
        url = f"git+{repository.removeprefix('git+')}" + (f"@{revision}" if revision else "")
    elif not (url := source["url"].text()):
        return "." if source["workspace"] else (source["path"] or source["file"]).text() or None
    return f"{url}{'&' if '#' in url else '#'}{fragment}" if fragment else url
