"""Time `envsmith check` against installing the same lock with uv and importing it, in one run.

    python benchmarks/check_speed.py [LOCK FLAGS]     by default: --gpu a100 --with xformers

Both start from an empty cache. Bytes are counted as they arrive from the index.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from envsmith.check.command import CheckOptions, check_lock
from envsmith.compat.load import load_matrix
from envsmith.context import Context
from envsmith.model.lockfile import read_lock
from envsmith.model.request import Request
from envsmith.sources.ranged import Remote
from envsmith.util.cache.store import Cache
from envsmith.util.progress import Progress

ENVSMITH, UV = [sys.executable, "-m", "envsmith"], [sys.executable, "-m", "uv", "--quiet"]


def timed(*command: object, **variables: str) -> tuple[float, int]:
    """Seconds, and the peak memory in MB."""
    started = time.monotonic()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), env={**os.environ, **variables}, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.monotonic() - started, usage.ru_maxrss * 1024 // 10**6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        timed(*ENVSMITH, "lock", *(sys.argv[1:] or ["--gpu", "a100", "--with", "xformers"]))
        lock = read_lock(Path("pylock.toml"))
        cold, cold_memory = timed(*ENVSMITH, "check", ENVSMITH_CACHE="cold")
        repeats = sorted(timed(*ENVSMITH, "check", ENVSMITH_CACHE="cold") for _ in range(5))
        warm, warm_memory = repeats[2]

        timed(*UV, "venv", "--python", lock.target.python, "venv")
        install, _ = timed(
            *UV, "pip", "install", "-p", "venv", "-r", "pylock.toml", UV_CACHE_DIR="uv"
        )
        names = sorted(load_matrix().requested_by(lock.request) & lock.versions.keys())
        modules = ", ".join(name.replace("-", "_") for name in names)
        imports, _ = timed("venv/bin/python", "-c", f"import {modules}", HF_HUB_OFFLINE="1")

        context = Context.here(Progress())
        remote = Remote(context.sources, Cache(Path(folder, "counted")))
        report = check_lock(Path("pylock.toml"), CheckOptions(Request()), context, remote)
    extensions = {extension.package for extension in report.extensions}
    others = [package.artifact for package in lock.packages if package.name not in extensions]
    read = sum(remote.received.get(artifact.filename, 0) for artifact in others)
    size = sum(artifact.size for artifact in others)
    print(f"torch {lock.versions['torch']}, {len(lock.packages)} packages")
    print(f"unchecked: {report.unchecked}; extensions' wheels: {sorted(extensions)}")
    print(f"of the other wheels, read {read / 1e6:.0f} of {size / 1e6:.0f} MB ({read / size:.1%})")
    print(f"uv install {install:.1f} s + import {imports:.1f} s")
    print(
        f"cold check {cold:.1f} s, {cold_memory} MB: {(install + imports) / cold:.1f} times sooner"
    )
    print(f"warm check {warm:.2f} s, {warm_memory} MB; the median of five")


if __name__ == "__main__":
    main()
