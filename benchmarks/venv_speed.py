"""Time `envsmith build --into venv` against `uv venv` and `uv pip sync` of the same lock.

    python -m benchmarks.venv_speed [LOCK FLAGS]     by default: --gpu a100

Each makes a new environment. Cold is from an empty cache. It takes about 25 GB in TMPDIR.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import ENVSMITH, Run, in_turns, timed
from envsmith.model.lockfile import read_lock


def remove(*folders: object) -> None:
    for folder in folders:
        shutil.rmtree(str(folder), ignore_errors=True)


def sync(*flags: str, is_cold: bool = False) -> Run:
    remove("venv", *["uv"] * is_cold)
    uv, python = (find_uv_bin(), "--cache-dir", "uv"), read_lock(Path("pylock.toml")).target.python
    creation = timed(*uv, "venv", "--python", python, "venv")
    run = timed(*uv, "pip", "sync", "-p", "venv", "pylock.toml", *flags)
    return replace(run, seconds=creation.seconds + run.seconds)


def build(*, is_cold: bool = False) -> Run:
    remove(".envsmith", *["cache"] * is_cold)
    return timed(*ENVSMITH, "build", "--into", "venv", ENVSMITH_CACHE="cache")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        timed(*ENVSMITH, "lock", *(sys.argv[1:] or ["--gpu", "a100"]))
        cold = {"uv pip sync": partial(sync, is_cold=True), "build": partial(build, is_cold=True)}
        in_turns("Cold", 3, cold)
        in_turns("Warm", 1, {"uv pip sync": sync, "build": build})
        # Where the index forbids caching, uv has just downloaded everything again.
        in_turns("Warm", 3, {"uv pip sync --offline": partial(sync, "--offline"), "build": build})


if __name__ == "__main__":
    main()
