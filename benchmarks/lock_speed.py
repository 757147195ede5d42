"""Time a warm `envsmith lock` against a bare `uv pip compile` of the same stack, in turns.

    python -m benchmarks.lock_speed [--rounds N] [TARGET FLAGS]

Neither starts from an old lock.
"""

import argparse
import shutil
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import ENVSMITH, Run, in_turns, timed
from envsmith.compat.load import load_matrix
from envsmith.model.lockfile import read_lock
from envsmith.model.request import name_of
from envsmith.sources.selection import select_sources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    options, flags = parser.parse_known_args()
    index = select_sources().index_url

    def lock(cache: str = "cache", **variables: str) -> Run:
        Path("pylock.toml").unlink(missing_ok=True)
        target = flags or ["--gpu", "a100"]
        return timed(*ENVSMITH, "lock", *target, ENVSMITH_CACHE=cache, **variables)

    def checked_anew() -> Run:
        shutil.rmtree("cache/verdicts")
        return lock()

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        first = lock()
        print(f"from an empty cache: {first.seconds:.1f} s, {first.peak_mb} MB")
        locked = read_lock(Path("pylock.toml"))
        names = ["torch", *map(name_of, load_matrix().defaults.optional_packages)]
        pins = [f"{name}=={locked.versions[name]}" for name in names if name in locked.versions]
        Path("stack.in").write_text("\n".join(pins))
        compile_ = ("pip", "compile", "stack.in", "--python-version", locked.target.python)
        bare = partial(timed, find_uv_bin(), *compile_, UV_DEFAULT_INDEX=index, UV_CACHE_DIR="uv")
        on_a_mirror = partial(lock, "mirror-cache", UV_DEFAULT_INDEX=index)
        bare(), on_a_mirror()
        work = {
            "uv pip compile": bare,
            "lock": lock,
            "lock, with the index named as a mirror": on_a_mirror,
            "lock, checked anew": checked_anew,
            "uv pip compile --offline": partial(bare, "--offline"),
        }
        in_turns("Warm", options.rounds, work)


if __name__ == "__main__":
    main()
