"""`envsmith build`: an image where an engine answers, a virtual environment where none does."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from envsmith.build.base import Base, BaseFinder
from envsmith.build.image import assemble_image
from envsmith.build.interpreter import find_python
from envsmith.build.records import Built, remember, state_folder, venv_path
from envsmith.build.venv import build_venv, refuse_foreign_venv, require_suitable_host
from envsmith.build.wheels import gather_wheels, require_buildable
from envsmith.errors import UnfinishedError, UsageError
from envsmith.findings import Finding, finding
from envsmith.lockfile import Lock, read_lock
from envsmith.oci.engine import Engine
from envsmith.oci.layout import refuse_foreign_folder, write_layout
from envsmith.oci.registry import Reference
from envsmith.pipeline.workspace import Workspace


@dataclass(frozen=True)
class BuildOptions:
    lock_path: Path
    into: str | None = None
    base: str | None = None
    tag: str | None = None
    oci: Path | None = None
    force: bool = False


@dataclass(frozen=True)
class BuildResult:
    built: Built
    findings: tuple[Finding, ...]


def build(options: BuildOptions, workspace: Workspace) -> BuildResult:
    lock = read_lock(options.lock_path)
    require_buildable(lock)
    needs_image = options.into == "image" or options.base or options.tag or options.oci
    if options.into == "venv":
        if options.tag or options.oci:
            message = "--tag and --oci describe an image, and --into venv makes none"
            raise UsageError.because("bad-input", message, "Drop one or the other.")
        return BuildResult(_into_venv(lock, options, workspace), ())

    tag = Reference.parse(options.tag or _default_tag(lock))
    if options.oci:
        refuse_foreign_folder(options.oci)
    override = workspace.base(options.base)
    engine = None
    try:
        engine = Engine.if_present() if options.oci else Engine.connect()
        finder = BaseFinder(lock, engine, workspace.sources, workspace.cache, workspace.progress)
        base = finder.obtain(override)
    except UnfinishedError as error:
        # Nobody who named a base wants another result because it could not be had.
        if needs_image or (engine and (override or lock.request.base)):
            raise
        why = error.findings[0]
        message = f"built a virtual environment, not an image: {why.message}"
        fix = why.fix if engine else "Nothing; for an image, start Docker or set DOCKER_HOST."
        note = finding(why.cause, message, severity="warning" if engine else "note", fix=fix)
        return BuildResult(_into_venv(lock, options, workspace), (note,))
    return BuildResult(_into_image(lock, base, tag, engine, options, workspace), base.findings)


def _default_tag(lock: Lock) -> str:
    gpus = "-".join(re.sub(r"[^a-z0-9]", "", gpu.name.lower()) for gpu in lock.target.gpus[:4])
    cuda = f"cu{lock.cuda.major}{lock.cuda.minor}"
    return f"envsmith:{gpus}-torch{lock.versions['torch'].public}-{cuda}-{lock.digest[7:15]}"


def _into_venv(lock: Lock, options: BuildOptions, workspace: Workspace) -> Built:
    path = venv_path(options.lock_path)
    require_suitable_host(lock)
    refuse_foreign_venv(path, force=options.force)
    surroundings = (workspace.sources, workspace.cache, workspace.progress)
    python = find_python(lock.target.python, *surroundings)
    wheels = gather_wheels(lock, *surroundings)
    workspace.progress.step(f"Installing {len(wheels)} packages into {path}")
    state_folder()
    build_venv(lock, wheels, python, path)
    built = Built(str(options.lock_path), lock.digest, "venv", path=str(path))
    remember(built)
    return built


def _into_image(
    lock: Lock,
    base: Base,
    tag: Reference,
    engine: Engine | None,
    options: BuildOptions,
    workspace: Workspace,
) -> Built:
    progress = workspace.progress
    wheels = gather_wheels(lock, workspace.sources, workspace.cache, progress)
    image = assemble_image(lock, wheels, base.image, base.python, workspace.cache, progress)
    built = Built(
        str(options.lock_path),
        lock.digest,
        "image",
        image=f"{tag.name}:{tag.tag}",
        digest=image.digest,
        image_id=image.image_id,
    )
    if options.oci:
        with progress.transfer(f"Writing {options.oci}", image.tar_size) as advance:
            write_layout(image, options.oci, tag.tag, advance)
        return replace(built, image=f"oci:{options.oci}:{tag.tag}")
    assert engine is not None
    with progress.transfer("Loading the image", image.tar_size) as advance:
        built = replace(built, engine_id=engine.load(image, advance))
    engine.tag(str(built.engine_id), tag)
    remember(built)
    return built
