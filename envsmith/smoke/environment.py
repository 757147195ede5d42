"""Find the environment that is to be smoked, its lock, and the way to start a Python in it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envsmith.build.image.support_files import LOCK_IN_IMAGE
from envsmith.build.records import Built, build_of, image_id_of, require_image, state_folder
from envsmith.context import Context
from envsmith.errors import UsageError
from envsmith.model.host import host_machine
from envsmith.model.lock import Lock
from envsmith.model.lockfile import DEFAULT_LOCK, is_envsmith_lock, parse_lock, read_lock
from envsmith.oci.containers import read_file
from envsmith.oci.engine import Engine
from envsmith.oci.layout import LAYOUT_PREFIX, read_layout, single_out
from envsmith.oci.references import Reference
from envsmith.oci.remote_image import RemoteImage
from envsmith.smoke.backends.apptainer import Sif
from envsmith.smoke.backends.runners import Command, ImageRunner, Runner
from envsmith.smoke.backends.slurm import SlurmRunner
from envsmith.util.files import read_text


@dataclass(frozen=True)
class Place:
    on: str = "local"
    docker_host: str | None = None
    slurm_options: tuple[str, ...] = ()
    queue_seconds: float = 3600
    # The architecture to ask a cluster for, such as sm_80; by default any of the lock's.
    arch: str | None = None


@dataclass(frozen=True)
class Subject:
    runner: Runner
    lock: Lock | None
    # The keys that bind a report to it.
    identity: dict[str, Any]
    # Removes the copy that was pulled or converted for it.
    discard: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Subjects:
    place: Place
    context: Context

    def built(self, lock_path: Path) -> Subject:
        lock = read_lock(lock_path)
        built = build_of(lock, lock_path, anywhere=True)
        if built.path:
            return replace(self.venv(Path(built.path)), lock=lock, identity=built.to_json())
        if built.engine_id or self.place.on == "local":
            held = require_image(in_engine(built, self.context))
            return replace(self._held(*held, built.to_json()), lock=lock)
        subject = self.image(str(built.image))
        if subject.identity["digest"] != built.digest:
            raise UsageError.because(
                "not-built", f"{built.image} is no longer the image of {lock_path}"
            )
        return replace(subject, lock=lock, identity=built.to_json())

    def venv(self, venv: Path) -> Subject:
        if self.place.on == "apptainer":
            message = f"{venv} is a virtual environment, and Apptainer runs images"
            raise UsageError.because("bad-input", message, "Drop --on, or build --into image.")
        path = require_venv(venv) / DEFAULT_LOCK
        lock = _lock_in(read_text(path) if path.exists() else None, str(path))
        identity = {"into": "venv", "path": str(venv.absolute())}
        return Subject(
            self._placed(Command.of_venv(venv, is_ours=lock is not None)), lock, identity
        )

    def image(self, name: str) -> Subject:
        identity = {"into": "image", "image": name}
        is_docker = self.place.on == "local"
        if name.endswith(".sif") and Path(name).is_file():
            return self._from_sif(Sif.at(Path(name)), identity)
        if name.startswith(LAYOUT_PREFIX):
            return self._from_layout(name, identity)
        engine = Engine.connect(self.place.docker_host) if is_docker else Engine.if_present()
        if engine and (engine_id := engine.find(name)):
            pinned = {"digest": name.partition("@")[2]} if "@" in name else {}
            identity = {**identity, **pinned, "image_id": image_id_of(engine_id)}
            return self._held(engine, engine_id, identity)
        reference = Reference.parse(name)
        if "/" not in name or not reference.is_allowed(self.context.sources):
            message = f"the engine has no image {name}"
            raise UsageError.because("not-built", message, "Pull or build it first.")
        return self._from_registry(reference, engine if is_docker else None, identity)

    def _held(self, engine: Engine, engine_id: str, identity: dict[str, Any]) -> Subject:
        if self.place.on != "local":
            return self._converted(f"docker-daemon:{engine_id}", identity)
        data = read_file(engine, engine_id, LOCK_IN_IMAGE)
        lock = _lock_in(
            data.decode(errors="replace") if data else None, f"the lock in {identity['image']}"
        )
        return Subject(ImageRunner(engine, engine_id), lock, identity)

    def _from_registry(
        self, reference: Reference, engine: Engine | None, identity: dict[str, Any]
    ) -> Subject:
        remote = RemoteImage.read(reference, self.context.sources)
        identity = {
            **identity,
            "digest": remote.digest,
            "image_id": remote.image_id or remote.digest,
        }
        if engine is None:
            return self._converted(f"docker://{remote.name}", identity, has_tls=remote.has_tls)
        self.context.progress.step(f"Pulling {remote.name}")
        was_there = engine.find(identity["image_id"]) is not None
        engine.pull(replace(reference, digest=remote.digest))
        subject = self._held(engine, str(engine.find(remote.name)), identity)
        return (
            subject if was_there else replace(subject, discard=lambda: engine.discard(remote.name))
        )

    def _from_layout(self, name: str, identity: dict[str, Any]) -> Subject:
        if self.place.on == "local":
            raise _not_for_docker(name)
        digest = read_layout(name, host_machine()).digest
        with self.context.cache.scratch() as folder:
            source = single_out(name, digest, folder)
            return self._converted(source, {**identity, "digest": digest, "image_id": digest})

    def _converted(self, source: str, identity: dict[str, Any], *, has_tls: bool = True) -> Subject:
        sif = Sif.at(state_folder() / "sif" / f"{identity['image_id'].partition(':')[2]}.sif")
        sif.make(source, self.context.progress, has_tls=has_tls)
        return replace(
            self._from_sif(sif, identity), discard=lambda: sif.path.unlink(missing_ok=True)
        )

    def _from_sif(self, sif: Sif, identity: dict[str, Any]) -> Subject:
        lock = _lock_in(sif.text(LOCK_IN_IMAGE), f"the lock in {identity['image']}")
        return Subject(self._placed(sif.command()), lock, identity)

    def _placed(self, command: Command) -> Runner:
        place = self.place
        if place.on != "slurm":
            return command
        return SlurmRunner(command, place.slurm_options, place.queue_seconds, place.arch)


def require_venv(venv: Path) -> Path:
    python = venv / "bin/python"
    if not python.exists() and not python.is_symlink():
        fix = "Name a virtual or conda environment, or run `envsmith build`."
        raise UsageError.because("not-built", f"{venv} has no bin/python", fix)
    return venv


def in_engine(built: Built, context: Context) -> Built:
    """With the engine's id for it. An image that went to a registry is pulled."""
    engine, name = Engine.connect(), str(built.image)
    if engine_id := engine.find(str(built.engine_id or built.image_id)):
        return replace(built, engine_id=engine_id)
    if name.startswith(LAYOUT_PREFIX):
        raise _not_for_docker(name)
    reference = Reference.parse(name)
    if reference.digest and not engine.find(name):
        reference.require_allowed(context.sources)
        context.progress.step(f"Pulling {name}")
        engine.pull(reference)
    return replace(built, engine_id=engine.find(name)) if reference.digest else built


def _not_for_docker(layout: str) -> UsageError:
    message = f"{layout} is a layout, which Docker does not run"
    fix = "Build without --oci. `smoke` can also take it with --on apptainer."
    return UsageError.because("not-built", message, fix)


def _lock_in(text: str | None, origin: str) -> Lock | None:
    return parse_lock(text, origin) if text and is_envsmith_lock(text) else None
