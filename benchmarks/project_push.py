"""Time a project's first image against the push of a one-line change, and build it a second time.

    python -m benchmarks.project_push REGISTRY PROJECT FILE

PROJECT has a lock, and FILE is one of its Python files. It works on copies. Each starts with the
lock's downloads on disk and nothing else cached, and pushes to a new repository.
"""

import json
import os
import secrets
import shutil
import statistics
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.timing import ENVSMITH, timed
from envsmith.context import Context
from envsmith.model.lockfile import read_lock
from envsmith.sources.download import fetch_file
from envsmith.util.cache.sections import Section
from envsmith.util.progress import Progress


def main(registry: str, project: str, file: str) -> None:
    context = Context.here(Progress())
    for artifact in read_lock(Path(project, "pylock.toml")).artifacts:
        fetch_file(artifact, context.remote.client, context.cache, context.progress)
    repository = f"{registry}/push-{secrets.token_hex(3)}"

    def push(cache: Path) -> tuple[float, dict]:
        run = timed(*ENVSMITH, "build", "--push", repository, "--json", ENVSMITH_CACHE=str(cache))
        return run.seconds, json.loads(run.log[run.log.index("{\n") :])

    def fresh_copy(folder: Path) -> tuple[Path, Path]:
        files = context.cache.folder(Section.FILES)
        shutil.copytree(files, folder / "cache" / files.name, copy_function=os.link)
        # The files get new dates.
        copy = shutil.copytree(project, folder / folder.name, True, copy_function=shutil.copy)
        return copy, folder / "cache"

    with tempfile.TemporaryDirectory(dir=context.cache.folder(Section.SCRATCH)) as scratch:
        copy, cache = fresh_copy(Path(scratch, "one"))
        with chdir(copy):
            first, image = push(cache)
            changes = []
            for number in range(5):
                with open(file, "a") as code:
                    code.write(f"# Change {number}.\n")
                seconds, changed = push(cache)
                assert changed["layers_sent"] == 1
                changes.append(seconds)
        copy, cache = fresh_copy(Path(scratch, "another one"))
        os.umask(0o077)
        with chdir(copy):
            again = push(cache)[1]
    change = statistics.median(changes)
    print(f"first image: {first:.1f} s, {image['layers_sent']} of {image['layers']} layers sent")
    print(f"after a change: {change:.2f} s, the median of five; {first / change:.0f} times sooner")
    print("two builds give", "one digest" if again["digest"] == image["digest"] else "TWO DIGESTS")


if __name__ == "__main__":
    main(*sys.argv[1:])
