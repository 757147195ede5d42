"""Time a first `envsmith check` against installing the same lock with uv and importing it.

    python -m benchmarks.check_speed [LOCK FLAGS]     by default: --gpu a100 --with xformers

Both start from an empty cache. Bytes are counted as they arrive from the index.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import ENVSMITH, Run, in_turns, timed
from envsmith.check.command import CheckOptions, check_lock
from envsmith.compat.load import load_matrix
from envsmith.context import Context
from envsmith.model.lock import Lock
from envsmith.model.lockfile import read_lock
from envsmith.model.request import Request
from envsmith.sources.ranged import Remote
from envsmith.util.cache.store import Cache
from envsmith.util.progress import Progress


def install_and_import(lock: Lock) -> Run:
    uv = (find_uv_bin(), "--quiet", "--cache-dir", "uv")
    timed(*uv, "venv", "--python", lock.target.python, "venv")
    install = timed(*uv, "pip", "install", "-p", "venv", "-r", "pylock.toml")
    names = sorted(load_matrix().requested_by(lock.request) & lock.versions.keys())
    modules = ", ".join(name.replace("-", "_") for name in names)
    imports = timed("venv/bin/python", "-c", f"import {modules}", HF_HUB_OFFLINE="1")
    print(f"uv install {install.seconds:.1f} s + import {imports.seconds:.1f} s")
    shutil.rmtree("venv")
    shutil.rmtree("uv")
    return replace(imports, seconds=install.seconds + imports.seconds)


def cold_check() -> Run:
    shutil.rmtree("cold", ignore_errors=True)
    return timed(*ENVSMITH, "check", ENVSMITH_CACHE="cold")


def count_bytes(lock: Lock) -> None:
    context = Context.here(Progress())
    remote = Remote(context.sources, Cache(Path("counted").absolute()))
    report = check_lock(Path("pylock.toml"), CheckOptions(Request()), context, remote)
    print(f"unchecked: {report.unchecked}")
    files = [package.artifact for package in lock.packages]
    kept = {path.name for path in Path("counted/files").glob("*/*")}
    whole = sum(file.size for file in files if file.filename in kept)
    parts = {name: size for name, size in remote.received.items() if name not in kept}
    total = sum(file.size for file in files)
    print(f"of {total / 1e6:.0f} MB, {whole / 1e6:.0f} were downloaded and kept for the build")
    print(f"and {sum(parts.values()) / 1e6:.0f} were ranged reads, the largest of them in:")
    for name in sorted(parts, key=parts.get)[:-6:-1]:
        print(f"  {name}: {parts[name] / 1e6:.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        timed(*ENVSMITH, "lock", *(sys.argv[1:] or ["--gpu", "a100", "--with", "xformers"]))
        lock = read_lock(Path("pylock.toml"))
        work = {"uv, then import": lambda: install_and_import(lock), "check": cold_check}
        in_turns(f"torch {lock.versions['torch']}, {len(lock.packages)} packages", 3, work)
        count_bytes(lock)


if __name__ == "__main__":
    main()
