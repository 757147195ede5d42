"""Find the lock's Python on this machine, or fetch it."""

from __future__ import annotations

import glob
import os
from pathlib import Path
from subprocess import CompletedProcess

from envsmith.context import Context
from envsmith.errors import UnfinishedError
from envsmith.model.target import Release
from envsmith.util.cache.store import Cache
from envsmith.util.uv import run_uv

_MIRROR = "UV_PYTHON_INSTALL_MIRROR"


def find_python(version: Release, context: Context) -> Path:
    sources, cache = context.sources, context.cache
    if found := installed_python(version, cache):
        context.log.debug("Python %s is %s", version, found)
        return found
    missing = f"the lock needs Python {version}, which is not on PATH and not in pyenv or uv"
    # uv's builds of Python are assets of GitHub releases.
    if "github" not in sources:
        message = f"{missing}; github is not an allowed source"
        raise UnfinishedError.because("python-missing", message)
    context.progress.step(f"Fetching Python {version}")
    # Left to itself, uv would ask Astral's server first.
    releases = f"{sources.address('github')}/astral-sh/python-build-standalone/releases/download"
    mirror = {_MIRROR: os.environ.get(_MIRROR) or releases}
    result = _uv_python(cache, "install", "--no-bin", str(version), **mirror)
    if found := installed_python(version, cache):
        return found
    raise UnfinishedError.because(
        "python-missing", f"{missing}, and fetching it failed", evidence=result.stderr.splitlines()
    )


def installed_python(version: Release, cache: Cache) -> Path | None:
    # uv looks no further if it cannot read the folder of its own Pythons.
    for flags in ([], ["--no-managed-python"]):
        result = _uv_python(cache, "find", "--system", "--no-project", *flags, f"cpython@{version}")
        if result.returncode == 0:
            return Path(result.stdout.strip())
    return None


def _uv_python(cache: Cache, *arguments: str, **variables: str) -> CompletedProcess[str]:
    # pyenv's shims run only the version that is selected, so look behind them too.
    pyenv = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    # Unlike pathlib, glob skips what cannot be read, such as root's folder after `su`.
    folders = sorted(glob.glob(f"{glob.escape(pyenv)}/versions/3.*/bin"), reverse=True)
    variables["PATH"] = os.pathsep.join([os.environ.get("PATH", ""), *folders])
    with cache.scratch() as folder:
        return run_uv("python", *arguments, "--no-cache", cwd=folder, environment=variables)
