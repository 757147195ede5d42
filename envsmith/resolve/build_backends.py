"""How to call an sdist's build backend in another Python."""

from __future__ import annotations

import tomllib
from contextlib import suppress
from importlib.resources import files as package_files
from pathlib import Path

from envsmith.analysis.sdists import source_files

# Its arguments are the hook, the archive and what `backend_of` gives.
HOOK_CALLER = package_files("envsmith.resolve.inside").joinpath("hook.py").read_text("utf-8")


def backend_of(archive: Path) -> list[str]:
    """The backend's name, and then the folders in the source that it is imported from."""
    data = source_files(archive, "pyproject.toml".__eq__).get("pyproject.toml") or b""
    system = {}
    with suppress(tomllib.TOMLDecodeError):  # The backend will say what is wrong with it.
        system = tomllib.loads(data.decode(errors="replace")).get("build-system", {})
    name = system.get("build-backend", "setuptools.build_meta:__legacy__")
    return [name, *system.get("backend-path", ())]
