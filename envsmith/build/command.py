"""`envsmith build`: an image where an engine answers, a virtual environment where none does."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from envsmith.analysis.file_tree import HostTree
from envsmith.analysis.local_images import system_of_image
from envsmith.analysis.system import System
from envsmith.build.compile.builders import Builder, ContainerBuilder, HostBuilder
from envsmith.build.compile.extensions import Extensions, compile_extensions
from envsmith.build.image.base import Base, BaseFinder, toolchain_base
from envsmith.build.image.bytecode import NO_BYTECODE_FIX
from envsmith.build.image.command import ImageBuild, ImageOptions, Traffic
from envsmith.build.records import Built, Recipe, remember, remember_image, state_folder, venv_path
from envsmith.build.venv import build_venv, refuse_foreign_venv, require_suitable_host
from envsmith.build.wheels.interpreter import find_python
from envsmith.build.wheels.provider import wheels_of
from envsmith.context import Context
from envsmith.errors import BrokenError, UnfinishedError, UsageError
from envsmith.findings import Finding, finding
from envsmith.lock.compile_notes import way_to_a_toolkit
from envsmith.model.lock import Lock
from envsmith.model.lockfile import read_lock
from envsmith.oci.engine import Engine
from envsmith.util.cache.memo import Memo
from envsmith.util.cache.store import cache_key
from envsmith.util.parallel import Jobs, once


@dataclass(frozen=True)
class BuildOptions:
    lock_path: Path
    image: ImageOptions
    into: str | None = None
    base: str | None = None
    force: bool = False
    wheelhouse: str | None = None
    # Whether `smoke` and `run` take it from now on.
    becomes_latest: bool = True


@dataclass(frozen=True)
class BuildResult:
    built: Built
    findings: tuple[Finding, ...]
    traffic: Traffic | None = None
    extensions: Extensions = field(default_factory=Extensions)


def build(options: BuildOptions, context: Context) -> BuildResult:
    result = _build(options, context)
    if options.becomes_latest:
        remember(result.built)
    return result


def _build(options: BuildOptions, context: Context) -> BuildResult:
    lock = read_lock(options.lock_path)
    context = context.with_logins_for(lock)
    image_flags = options.image.flags_given
    if options.into == "venv":
        if image_flags:
            message = f"{image_flags[0]} describes an image, and --into venv makes none"
            raise UsageError.because("bad-input", message, "Drop one or the other.")
        return _into_venv(lock, options, context)

    image_build = ImageBuild(lock, options.lock_path, options.image, context)
    override = context.base(options.base)
    engine = None
    try:
        engine = _engine_for(options.image)
        if not options.force:
            image_build.refuse_foreign_tag(engine)
        image_build.require_access()
        finder = BaseFinder(lock, engine, context.sources, context.cache, context.progress)
        base = finder.obtain(override or _toolchain_as_base(lock, engine))
    except UnfinishedError as error:
        needs_image = options.into == "image" or options.base or image_flags
        # Nobody who named a base wants another result because it could not be had.
        if needs_image or (engine and (override or lock.request.base)):
            raise
        why = error.findings[0]
        message = f"built a virtual environment, not an image: {why.message}"
        fix = why.fix if engine else "Nothing; for an image, start Docker or set DOCKER_HOST."
        note = finding(why.cause, message, severity="warning" if engine else "note", fix=fix)
        return _into_venv(lock, options, context, note)
    if lock.kept_toolkit and not lock.kept_toolkit.files and not base.facts.has_nvcc:
        message = "the lock asks for a toolkit that only the base can bring, and it has no nvcc"
        raise BrokenError.because("toolkit-needed", message, way_to_a_toolkit(lock))
    with ExitStack() as stack:
        extensions = compile_extensions(
            lock,
            once(lambda: _builder_for(base, engine, lock, options.image, context, stack)),
            lambda: system_of_image(base.image, lock.target.machine, context),
            options.wheelhouse,
            context,
        )
        built, traffic = image_build.run(base, engine, extensions.wheels)
    image = options.image
    remember_image(Recipe(built, override, image.bytecode, dict(image.annotations)))
    findings = (*base.findings, *extensions.findings, *image_build.findings)
    return BuildResult(built, findings, traffic, extensions)


def _toolchain_in(engine: Engine | None, lock: Lock) -> str | None:
    """The image that brings a toolkit which the lock could not pin, if it was made."""
    if not (engine and lock.toolkit) or lock.toolkit.files:
        return None
    tag = toolchain_base(lock.toolkit.release, lock.target.python)
    return tag if engine.find(tag) else None


def _toolchain_as_base(lock: Lock, engine: Engine | None) -> str | None:
    return _toolchain_in(engine, lock) if lock.kept_toolkit and not lock.request.base else None


def _builder_for(
    base: Base,
    engine: Engine | None,
    lock: Lock,
    options: ImageOptions,
    context: Context,
    afterwards: ExitStack,
) -> Builder:
    surroundings = (context.sources, context.cache, context.progress)
    if engine is None:
        require_suitable_host(lock)
        return HostBuilder(find_python(lock.target.python, *surroundings), *surroundings)
    if not base.facts.has_nvcc and (toolchain := _toolchain_in(engine, lock)):
        other = BaseFinder(lock, engine, *surroundings).obtain(toolchain)
        return ContainerBuilder(engine, other, False, afterwards, *surroundings)
    return ContainerBuilder(engine, base, options.bytecode, afterwards, *surroundings)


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


def _into_venv(lock: Lock, options: BuildOptions, context: Context, *notes: Finding) -> BuildResult:
    path = venv_path(options.lock_path)
    require_suitable_host(lock)
    refuse_foreign_venv(path, force=options.force)
    surroundings = (context.sources, context.cache, context.progress)
    python = find_python(lock.target.python, *surroundings)
    extensions = compile_extensions(
        lock,
        lambda: HostBuilder(python, *surroundings),
        lambda: System(
            HostTree(), Memo(context.cache, cache_key("host")), lock.target.machine, os.environ
        ),
        options.wheelhouse,
        context,
    )
    with wheels_of(lock, *surroundings, Jobs(), extensions.wheels) as wheels:
        paths, toolkit = wheels.paths(), wheels.toolkit()
    context.progress.step(f"Installing {len(paths)} packages into {path}")
    state_folder()
    build_venv(lock, paths, python, path, toolkit)
    built = Built(str(options.lock_path), lock.digest, "venv", path=str(path))
    return BuildResult(built, (*notes, *extensions.findings), extensions=extensions)
