"""Time this envsmith against an earlier one, in turns.

    python -m benchmarks.against_release OLD check          a repeated check of a lock
    python -m benchmarks.against_release OLD smoke          the smoke test of the default stack
    python -m benchmarks.against_release OLD pins FILE...   `check -r`, from an empty cache

OLD is the earlier one's `envsmith` program. It makes the lock and the environment that both use.
"""

import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path

from benchmarks.timing import ENVSMITH, Run, in_turns, timed


def check(old: Path) -> None:
    timed(old, "lock", "--gpu", "a100", "--with", "xformers")
    earlier = partial(timed, old, "check", ENVSMITH_CACHE="earlier")
    now = partial(timed, *ENVSMITH, "check", ENVSMITH_CACHE="now")

    def without_its_pass() -> Run:
        shutil.rmtree("now/verdicts")
        return now()

    earlier(), now()
    in_turns("check", 9, {"earlier": earlier, "now": now, "checked anew": without_its_pass})


def smoke(old: Path) -> None:
    timed(old, "lock", "--gpu", "a100", ENVSMITH_CACHE="cache")
    timed(old, "build", "--into", "venv", ENVSMITH_CACHE="cache")
    print(timed(*ENVSMITH, "smoke").log.splitlines()[-1])  # This also writes the bytecode.
    work = {"earlier": partial(timed, old, "smoke"), "now": partial(timed, *ENVSMITH, "smoke")}
    in_turns("smoke", 3, work)


def pins(old: Path, *files: Path) -> None:
    def cold(program: Sequence[object], file: Path) -> Run:
        shutil.rmtree("cache", ignore_errors=True)
        copy = shutil.copy(file, "requirements.txt")
        return timed(*program, "check", "-r", copy, "--gpu", "a100", ENVSMITH_CACHE="cache")

    for file in files:
        work = {"earlier": partial(cold, [old], file), "now": partial(cold, ENVSMITH, file)}
        in_turns(str(file), 3, work)


def main(old: str, what: str, *files: str) -> None:
    paths = [Path(path).absolute() for path in (old, *files)]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        {"check": check, "smoke": smoke, "pins": pins}[what](*paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
