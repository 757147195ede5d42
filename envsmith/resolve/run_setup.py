"""Ask a package's own build code what it requires. Only `--run-setup` leads here."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from email.parser import HeaderParser
from pathlib import Path

from envsmith.errors import BrokenError
from envsmith.resolve.build_backends import HOOK_CALLER, backend_of
from envsmith.resolve.uv_backend import uv_cache
from envsmith.sources.ranged import Remote
from envsmith.util.uv import run_uv

_LOG_LINES = 25


def requirements_by_running(
    name: str, archive: Path, tools: Sequence[str], remote: Remote
) -> list[str]:
    """The tools come from the main index, into a scratch environment of envsmith's Python."""
    index, cache = remote.sources.chosen_index, remote.cache
    with cache.scratch() as folder:
        (folder / "cuda").mkdir()
        result = run_uv(
            *("run", "--no-project", "--isolated", "--no-build", "--python", sys.executable),
            *("--cache-dir", uv_cache(remote)),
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
