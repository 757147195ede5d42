"""`envsmith build`: an image if Docker is running, and otherwise a virtual environment."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from envsmith.analysis.file_tree import HostTree
from envsmith.analysis.local_images import system_of_image
from envsmith.analysis.system import System
from envsmith.build.compile.builders import Builder, ContainerBuilder, HostBuilder
from envsmith.build.compile.compiler import Compiled
from envsmith.build.compile.extensions import compile_extensions
from envsmith.build.export.folder import ExportFolder
from envsmith.build.exported import exported_base, fill_cache, take_lock
from envsmith.build.image.base import BaseFinder, base_to_use, toolchain_in
from envsmith.build.image.bytecode import NO_BYTECODE_FIX
from envsmith.build.image.command import ImageBuild, ImageOptions, Traffic
from envsmith.build.image.system_layer import with_system_packages
from envsmith.build.project.editable import editables_in_place
from envsmith.build.records import Built, Recipe, remember, remember_image, state_folder, venv_path
from envsmith.build.venv import build_venv, refuse_foreign_venv, require_suitable_host
from envsmith.build.wheels.provider import Wheels
from envsmith.build.wheels.system import find_python, lacking_on_host
from envsmith.context import Context
from envsmith.errors import BrokenError, UnfinishedError, UsageError
from envsmith.findings import Finding, finding
from envsmith.lock.compile_notes import way_to_a_toolkit
from envsmith.model.lock import Lock
from envsmith.model.lockfile import read_lock
from envsmith.oci.engine import Engine
from envsmith.sources.selection import Sources
from envsmith.util.cache.memo import Memo
from envsmith.util.cache.store import cache_key
from envsmith.util.parallel import Jobs, once


@dataclass(frozen=True)
class BuildOptions:
    """The flags of `envsmith build`."""

    lock_path: Path
    image: ImageOptions
    into: str | None = None
    base: str | None = None
    force: bool = False
    wheelhouse: str | None = None
    # The folder of --from.
    exported: ExportFolder | None = None
    # Whether `smoke` and `run` use this build by default.
    becomes_latest: bool = True


@dataclass(frozen=True)
class BuildResult:
    """What a build made, and what it has to report."""

    built: Built
    findings: tuple[Finding, ...]
    compiled: Sequence[Compiled]
    traffic: Traffic | None = None

    def to_json(self) -> dict[str, Any]:
        traffic = asdict(self.traffic) if self.traffic else {}
        compiled = {result.name: result.to_json() for result in self.compiled}
        return {**self.built.to_json(), **traffic, "compiled": compiled}


def build(options: BuildOptions, context: Context) -> BuildResult:
    notes = take_lock(options.exported, options.lock_path, context) if options.exported else []
    lock = read_lock(options.lock_path)
    context, ready = context.with_logins_for(lock).about(lock), {}
    if options.exported:
        context = replace(context, sources=Sources({}))
        ready = fill_cache(options.exported, lock, context)
    result = _build(lock, options, ready, context)
    if options.becomes_latest:
        remember(result.built)
    return replace(result, findings=(*notes, *result.findings))


def _build(
    lock: Lock, options: BuildOptions, ready: Mapping[str, Path], context: Context
) -> BuildResult:
    """`ready` has wheels that were compiled elsewhere."""
    image_flags = options.image.flags_given
    if options.into == "venv":
        if image_flags:
            message = f"{image_flags[0]} describes an image, and --into venv makes none"
            raise UsageError.because("bad-input", message, "Drop one or the other.")
        return _into_venv(lock, options, ready, context)

    image_build = ImageBuild(lock, options.lock_path, options.image, context)
    override = context.base(options.base)
    engine = None
    try:
        engine = _engine_for(options.image)
        if not options.force:
            image_build.refuse_foreign_tag(engine)
        image_build.require_access()
        finder = BaseFinder(lock, engine, context)
        found = options.exported and exported_base(options.exported, lock, override, context)
        base = finder.checked(found or finder.find(base_to_use(lock, engine, override)))
    except UnfinishedError as error:
        needs_image = options.into == "image" or options.base or image_flags
        # A user who named a base wants an error, not a virtual environment.
        is_exported = options.exported and lock.digest in options.exported.bases
        if needs_image or (engine and (override or lock.request.base or is_exported)):
            raise
        why = error.findings[0]
        message = f"built a virtual environment, not an image: {why.message}"
        fix = why.fix if engine else "For an image, start Docker or set DOCKER_HOST."
        note = finding(why.cause, message, severity="warning" if engine else "note", fix=fix)
        return _into_venv(lock, options, ready, context, note)
    if lock.kept_toolkit and not lock.kept_toolkit.files and not base.facts.has_nvcc:
        message = "the lock needs a CUDA toolkit from the base image, which has no nvcc"
        raise BrokenError.because("toolkit-needed", message, way_to_a_toolkit(lock))
    image_build.read_project()
    base = with_system_packages(base, lock, engine, context)
    with ExitStack() as stack:

        @once
        def builder() -> Builder:
            if engine is None:
                require_suitable_host(lock)
                return HostBuilder(find_python(lock.target.python, context), context)
            if not base.facts.has_nvcc and (toolchain := toolchain_in(engine, lock)):
                with_nvcc = BaseFinder(lock, engine, context).obtain(toolchain)
                if lock.apt and lock.apt.headers:
                    with_nvcc = with_system_packages(with_nvcc, lock, engine, context)
                return ContainerBuilder(engine, with_nvcc, False, stack, context)
            return ContainerBuilder(engine, base, options.image.bytecode, stack, context)

        system = partial(system_of_image, base.image, lock.target.machine, context)
        compiled, findings = compile_extensions(
            lock, builder, system, options.wheelhouse, ready, context
        )
        built, traffic = image_build.run(base, engine, {c.name: c.wheel for c in compiled})
    annotations, folder = dict(options.image.annotations), options.exported
    folder_name = str(folder.path) if folder else None
    remember_image(Recipe(built, override, options.image.bytecode, annotations, folder_name))
    return BuildResult(built, (*base.findings, *findings, *image_build.findings), compiled, traffic)


def _engine_for(options: ImageOptions) -> Engine | None:
    try:
        return Engine.connect()
    except UnfinishedError as error:
        if not (options.oci or options.push):
            raise
        if not options.bytecode:
            return None
        message = f"{error}, and bytecode is compiled in a container of the base"
        raise UnfinishedError.because("engine-unavailable", message, NO_BYTECODE_FIX) from error


def _into_venv(
    lock: Lock, options: BuildOptions, ready: Mapping[str, Path], context: Context, *notes: Finding
) -> BuildResult:
    path = venv_path(options.lock_path)
    require_suitable_host(lock)
    refuse_foreign_venv(path, force=options.force)
    python = find_python(lock.target.python, context)

    def this_machine() -> System:
        memo = Memo(context.cache, cache_key("host"))
        return System(HostTree(), memo, lock.target.machine, os.environ)

    lacking = lacking_on_host(lock)
    for warning in lacking if any(package.compilation for package in lock.packages) else ():
        context.progress.step(f"Compiling may fail: {warning.message}")
    builder = partial(HostBuilder, python, context)
    compiled, findings = compile_extensions(
        lock, builder, this_machine, options.wheelhouse, ready, context
    )
    editables = editables_in_place(lock, context)
    unmet = [
        f for project, each in editables.items() for f in each.unmet_requirements(project, lock)
    ]
    context.progress.step(f"Installing {len(lock.packages)} packages into {path}")
    state_folder()
    with Wheels(lock, context, Jobs(), {c.name: c.wheel for c in compiled}) as wheels:
        build_venv(wheels, python, path, editables.values())
    built = Built(str(options.lock_path), lock.digest, "venv", path=str(path))
    return BuildResult(built, (*notes, *lacking, *findings, *unmet), compiled)
