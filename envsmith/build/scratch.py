"""Build as much of a lock as can be had quickly, in a folder that is always removed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from envsmith.build.project.editable import editables_in_place
from envsmith.build.venv import build_venv, require_suitable_host
from envsmith.build.wheels.provider import Wheels
from envsmith.build.wheels.system import find_python
from envsmith.context import Context
from envsmith.errors import BrokenError
from envsmith.model.lock import Lock, LockedPackage
from envsmith.model.wheel_identity import as_installed
from envsmith.util.parallel import Jobs

NOT_COMPILED = "it has no wheel within reach, and compiling may take hours"


@dataclass(frozen=True)
class ScratchVenv:
    """A virtual environment that lasts as long as its `with` block."""

    path: Path
    # Each package of the lock that it lacks, and why.
    left_out: Mapping[str, str]


@contextmanager
def scratch_venv(lock: Lock, context: Context) -> Iterator[ScratchVenv]:
    """Nothing is resolved or compiled, so the packages' requirements need not agree."""
    packages = as_installed(lock)
    left_out = {package.name: NOT_COMPILED for package in packages if package.compilation}
    lock = replace(lock, packages=tuple(p for p in packages if p.name not in left_out))
    require_suitable_host(lock)
    python, jobs = find_python(lock.target.python, context), Jobs()
    editables = editables_in_place(lock, context)
    with context.cache.scratch() as folder:
        with Wheels(lock, context, jobs) as wheels:

            def try_building(package: LockedPackage) -> None:
                try:
                    wheels.path(package)
                except BrokenError as error:
                    left_out[package.name] = str(error)

            jobs.map(try_building, [package for package in lock.packages if package.source_build])
            count = len(packages) - len(left_out)
            context.progress.step(f"Installing {count} packages into a scratch folder")
            build_venv(wheels, python, folder / "venv", editables.values(), without=left_out)
        yield ScratchVenv(folder / "venv", left_out)
