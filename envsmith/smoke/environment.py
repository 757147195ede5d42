"""The environment under test, and the ways of finding one that the back ends share."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from envsmith.build.records import Built, image_id_of
from envsmith.build.venv import DEFAULT_VARIABLES, activated_environment
from envsmith.context import Context
from envsmith.errors import UsageError
from envsmith.model.file_names import DEFAULT_LOCK
from envsmith.model.lock import Lock
from envsmith.model.lockfile import is_envsmith_lock, parse_lock
from envsmith.oci.engine import Engine
from envsmith.oci.layout import LAYOUT_PREFIX
from envsmith.oci.references import Reference
from envsmith.oci.remote_image import RemoteImage
from envsmith.smoke.launch import PythonCommand, Runner
from envsmith.util.files import read_text

# The keys of a report that say what was tested: into, path, image, digest and image_id.
Identity = dict[str, str]


@dataclass(frozen=True)
class SmokeEnvironment:
    """A virtual environment or an image that is ready for its smoke test."""

    runner: Runner
    lock: Lock | None
    identity: Identity
    # Removes the copy that was pulled or converted for the test.
    discard: Callable[[], None] = lambda: None
    # Whether another envsmith process may be waiting to use that same copy.
    is_copy_shared: bool = False


def in_venv(venv: Path, wrap: Callable[[PythonCommand], Runner] | None = None) -> SmokeEnvironment:
    """`wrap` can send the command to another machine that shares this one's files."""
    path = require_venv(venv) / DEFAULT_LOCK
    lock = lock_in(read_text(path), str(path)) if path.exists() else None
    variables = activated_environment(venv)
    if lock is None:  # Its jobs are not started by `envsmith run`, which adds these variables.
        for name in DEFAULT_VARIABLES.keys() - os.environ.keys():
            del variables[name]
    command = PythonCommand([str(venv.absolute() / "bin/python")], variables)
    identity = {"into": "venv", "path": str(venv.absolute())}
    return SmokeEnvironment(wrap(command) if wrap else command, lock, identity)


def require_venv(venv: Path) -> Path:
    python = venv / "bin/python"
    if not python.exists() and not python.is_symlink():
        fix = "Name a virtual or conda environment, or run `envsmith build`."
        raise UsageError.because("not-built", f"{venv} has no bin/python", fix)
    return venv


def image_identity(name: str, **ids: str) -> Identity:
    return {"into": "image", "image": name, **ids}


def docker_identity(name: str, docker_id: str) -> Identity:
    pinned = {"digest": name.partition("@")[2]} if "@" in name else {}
    return image_identity(name, **pinned, image_id=image_id_of(docker_id))


def find_in_registry(name: str, context: Context) -> tuple[RemoteImage, Identity]:
    reference = Reference.parse(name)
    if "/" not in name or not reference.is_allowed(context.sources):
        message = f"Docker has no image {name}"
        raise UsageError.because("not-built", message, "Pull or build it first.")
    remote = RemoteImage.read(reference, context.sources)
    image_id = remote.image_id or remote.digest
    return remote, image_identity(name, digest=remote.digest, image_id=image_id)


def pulled(built: Built, context: Context) -> Built:
    """Return the build with Docker's id for its image, which is pulled if it went to a registry."""
    docker, name = Engine.connect(), str(built.image)
    if docker_id := docker.find(str(built.engine_id or built.image_id)):
        return replace(built, engine_id=docker_id)
    if name.startswith(LAYOUT_PREFIX):
        raise layout_error(name)
    reference = Reference.parse(name)
    if not reference.digest:
        return built
    if not docker.find(name):
        reference.require_allowed(context.sources)
        context.progress.step(f"Pulling {name}")
        docker.pull(reference)
    return replace(built, engine_id=docker.find(name))


def layout_error(layout: str) -> UsageError:
    message = f"{layout} is an OCI layout, which Docker cannot run"
    fix = "Build without --oci. `smoke` can also take it with --on apptainer."
    return UsageError.because("not-built", message, fix)


def lock_in(text: str, origin: str) -> Lock | None:
    return parse_lock(text, origin) if text and is_envsmith_lock(text) else None
