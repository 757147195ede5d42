"""Call an sdist's build backend in another Python. `lock` does so only under --run-setup."""

from __future__ import annotations

import os
import sys
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from email.parser import HeaderParser
from importlib.resources import files as package_files
from pathlib import Path

from envsmith.analysis.sdists import source_files
from envsmith.errors import BrokenError
from envsmith.resolve.uv_cache import UvCache
from envsmith.sources.ranged import Remote
from envsmith.util.uv import run_uv

# Its arguments are the hook, the archive or folder, and what `backend_of` gives.
HOOK_CALLER = package_files("envsmith.resolve.inside").joinpath("hook.py").read_text("utf-8")
_LOG_LINES = 25


def backend_of(archive: Path) -> list[str]:
    """The backend's name, and then the folders in the source that it is imported from."""
    if archive.is_dir():
        data = b"".join(path.read_bytes() for path in archive.glob("pyproject.toml"))
    else:
        data = source_files(archive, "pyproject.toml".__eq__).get("pyproject.toml") or b""
    system = {}
    with suppress(tomllib.TOMLDecodeError):  # The backend will say what is wrong with it.
        system = tomllib.loads(data.decode("utf-8-sig", "replace")).get("build-system", {})
    name = system.get("build-backend", "setuptools.build_meta:__legacy__")
    return [name, *system.get("backend-path", ())]


def requirements_by_running(
    name: str, archive: Path, tools: Sequence[str], remote: Remote
) -> list[str]:
    """Ask the sdist's build backend what it requires, in a scratch environment."""
    index, cache, uv_cache = remote.sources.chosen_index, remote.cache, UvCache(remote)
    with cache.scratch() as folder:
        (folder / "cuda").mkdir()
        result = run_uv(
            *("run", "--no-project", "--isolated", "--no-build", "--python", sys.executable),
            *("--cache-dir", uv_cache.folder()),
            *(f"--with={tool}" for tool in tools),
            *("python", "-c", HOOK_CALLER, "prepare_metadata_for_build_wheel", archive),
            *backend_of(archive),
            cwd=folder,
            environment={
                # torch's CUDAExtension wants one, even where nothing is compiled.
                "CUDA_HOME": os.environ.get("CUDA_HOME", str(folder / "cuda")),
                **({"UV_DEFAULT_INDEX": index} if index else {}),
            },
        )
        metadata = next(folder.glob("output/*.dist-info/METADATA"), None)
        if result.returncode != 0 or metadata is None:
            raise BrokenError.because(
                "build-failed",
                f"the setup.py of {name} could not say what it requires",
                packages=[name],
                evidence=(result.stdout + result.stderr).splitlines()[-_LOG_LINES:],
            )
        headers = HeaderParser().parsestr(metadata.read_text("utf-8", "replace"))
        return [str(line) for line in headers.get_all("Requires-Dist") or ()]
