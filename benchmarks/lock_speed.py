"""Time a warm `envsmith lock` against a bare `uv pip compile` of the same stack, in turns.

    python benchmarks/lock_speed.py [--rounds N] [TARGET FLAGS]

Neither starts from an old lock. The last line is a lock whose checks are all run again.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from uv import find_uv_bin

from envsmith.compat.load import load_matrix
from envsmith.model.request import name_of
from envsmith.sources.selection import select_sources
from envsmith.util.cache.store import Cache


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    options, flags = parser.parse_known_args()
    lock = [sys.executable, "-m", "envsmith", "lock", "--json", *(flags or ["--gpu", "a100"])]
    variables = os.environ | {"UV_DEFAULT_INDEX": select_sources().index_url}
    with tempfile.TemporaryDirectory() as folder:

        def run(command: list[str]) -> tuple[float, bytes]:
            Path(folder, "pylock.toml").unlink(missing_ok=True)
            started = time.monotonic()
            done = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, check=True
            )
            return time.monotonic() - started, done.stdout

        locked = json.loads(run(lock)[1])
        names = ["torch", *map(name_of, load_matrix().defaults.optional_packages)]
        pins = [f"{n}=={locked['packages'][n]}" for n in names if n in locked["packages"]]
        Path(folder, "stack.in").write_text("\n".join(pins))
        bare = [find_uv_bin(), "pip", "compile", "stack.in", "--python-version", locked["python"]]
        run(bare)
        times: dict[str, list[float]] = {"uv pip compile": [], "lock": [], "lock, checked anew": []}
        for _ in range(options.rounds):
            times["uv pip compile"].append(run(bare)[0])
            times["lock"].append(run(lock)[0])
            shutil.rmtree(Cache.default().root / "verdicts")
            times["lock, checked anew"].append(run(lock)[0])
    reference = statistics.median(times["uv pip compile"])
    for name, seconds in times.items():
        median = statistics.median(seconds)
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{name}: {median:.2f} s ({spread}), {median / reference:.2f} times")


if __name__ == "__main__":
    main()
