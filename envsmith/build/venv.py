"""Install a lock's wheels into a virtual environment."""

from __future__ import annotations

import os
import platform
import shutil
from collections.abc import Collection
from functools import partial
from importlib.resources import files as package_files
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from envsmith.build.image.wheel_layers import File
from envsmith.build.unpacking import Unpacker
from envsmith.build.wheels.system import glibc_shortfall
from envsmith.errors import BrokenError, UsageError
from envsmith.model.file_names import DEFAULT_LOCK
from envsmith.model.host import host_glibc
from envsmith.model.lock import Lock
from envsmith.model.lockfile import format_lock, is_envsmith_lock
from envsmith.util.cache.store import sha256_of
from envsmith.util.files import is_occupied, read_text
from envsmith.util.uv import uv_or_fail

if TYPE_CHECKING:
    from envsmith.build.project.editable import Editable
    from envsmith.build.wheels.provider import Wheels

# From 5.25, transformers would otherwise run kernels from the Hub, which no lock covers.
DEFAULT_VARIABLES = {"USE_HUB_KERNELS": "NO"}
_PROMPT = "envsmith"


def hub_kernel_guard(lock: Lock) -> dict[str, str]:
    """List the files in site-packages that keep `kernels` from downloading, if it is locked."""
    if "kernels" not in lock.versions:
        return {}
    name, source = "_envsmith_hub_kernels", package_files("envsmith.build.inside")
    return {
        f"{name}.py": source.joinpath("hub_kernels.py").read_text("utf-8"),
        f"{name}.pth": f"import {name}; {name}.guard()\n",
    }


def require_suitable_host(lock: Lock) -> None:
    here = f"{platform.system()} on {platform.machine()}"
    if here != f"Linux on {lock.target.machine}":
        message = f"the lock is for Linux on {lock.target.machine}, and this is {here}"
        raise BrokenError.because("host-unsuitable", message)
    if shortfall := glibc_shortfall(lock, host_glibc()):
        raise BrokenError.because("glibc-too-old", f"this machine {shortfall}")


def refuse_foreign_venv(path: Path, *, force: bool) -> None:
    if is_occupied(path) and not force and not _is_ours(path):
        message = f"{path} exists, and envsmith did not build it"
        raise UsageError.because("would-overwrite", message, "Move it away, or pass --force.")


def _is_ours(venv: Path) -> bool:
    """A lock file is not enough to tell: the user's own environment may have one too."""
    try:
        has_our_prompt = f"prompt = {_PROMPT}" in read_text(venv / "pyvenv.cfg").splitlines()
        return has_our_prompt and is_envsmith_lock(read_text(venv / DEFAULT_LOCK))
    except UsageError:
        return False


def build_venv(
    wheels: Wheels,
    python: Path,
    path: Path,
    editables: Collection[Editable] = (),
    without: Collection[str] = (),
) -> None:
    """Build beside `path` and swap it in, so that a failure leaves the old environment whole."""
    lock = wheels.lock
    packages = [package for package in lock.packages if package.name not in without]
    path = path.resolve()
    # If it was a symlink, the folder around it may be the user's, so these names say envsmith.
    work = path.with_name(f".{path.name}.envsmith-partial")
    draft, previous = work / "venv", work / "previous"
    with FileLock(path.with_name(f".{path.name}.envsmith-lock")):
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        try:
            creation = ("venv", "--relocatable", "--prompt", _PROMPT, "--python", python, draft)
            uv_or_fail("create the virtual environment", *creation, cwd=work)
            unpacker = Unpacker(draft, lock.target.python, wheels.context.cache, wheels.jobs)
            sources = [partial(wheels.with_hash, package) for package in packages]
            sources += [partial(_editable_wheel, editable, work) for editable in editables]
            unpacker.install(sources)
            site = f"lib/python{lock.target.python}/site-packages"
            texts = {f"{site}/{name}": text for name, text in hub_kernel_guard(lock).items()}
            texts[str(DEFAULT_LOCK)] = format_lock(lock)
            unpacker.write(wheels.toolkit() | {p: File(text.encode()) for p, text in texts.items()})
            if path.exists():
                path.rename(previous)
            draft.rename(path)
        finally:
            if previous.exists() and not path.exists():
                previous.rename(path)
            shutil.rmtree(work, ignore_errors=True)


def _editable_wheel(editable: Editable, folder: Path) -> tuple[Path, str]:
    wheel = editable.write(folder)
    return wheel, sha256_of(wheel)


def activated_environment(venv: Path) -> dict[str, str]:
    """Return this process's variables as the environment's activate script would set them."""
    venv = venv.absolute()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    search_path = os.pathsep.join([str(venv / "bin"), os.environ.get("PATH", os.defpath)])
    return {**DEFAULT_VARIABLES, **variables, "VIRTUAL_ENV": str(venv), "PATH": search_path}
