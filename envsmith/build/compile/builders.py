"""Where an extension is compiled, in a container or on this machine, and with which compilers."""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast

from packaging.version import Version

from envsmith.build.image.assembly import deliver_image
from envsmith.build.image.base import Base
from envsmith.build.image.config import image_annotations
from envsmith.build.image.delivery import Delivery
from envsmith.build.image.placement import INTERPRETER, PREFIX
from envsmith.build.venv import build_venv
from envsmith.build.wheels.provider import Wheels
from envsmith.compat.toolkits import Toolkits
from envsmith.context import Context
from envsmith.errors import BrokenError, UnfinishedError
from envsmith.lock.compile_notes import way_to_a_toolkit
from envsmith.model.lock import Lock, LockedPackage
from envsmith.model.target import Release
from envsmith.oci.containers import Pipes, piped_container
from envsmith.oci.engine import Engine
from envsmith.oci.references import Reference
from envsmith.oci.tar import TIMESTAMP
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import cache_key
from envsmith.util.parallel import Jobs
from envsmith.util.programs import capture

_INSIDE = package_files("envsmith.build.inside")
_SURVEY, _DRIVER = (_INSIDE.joinpath(f"{n}.py").read_text("utf-8") for n in ("survey", "driver"))


@dataclass(frozen=True)
class BuildEnvironment:
    """The locked packages and build tools, installed under `prefix`, and a way to compile there."""

    prefix: str
    start_driver: Callable[[], AbstractContextManager[Pipes]]


class Builder(Protocol):
    """A place to compile in. Its `survey` lists the compilers that it has."""

    @property
    def where(self) -> str: ...

    def survey(self) -> dict[str, Any]: ...

    def environment(self, lock: Lock, folder: Path) -> AbstractContextManager[BuildEnvironment]:
        """`folder` is the same at every attempt, since its path is part of each compiler call."""


def builder_lock(lock: Lock, package: LockedPackage) -> Lock:
    """Add the package's build tools to the lock's wheels, whose layers the final image reuses."""
    recipe, work = package.source_build, package.compilation
    assert recipe is not None
    assert work is not None
    wheels = {p.name: p for p in (*lock.packages, *recipe.requires) if not p.source_build}
    request = replace(lock.request, toolkit=work.uses_cuda)
    return replace(lock, packages=tuple(wheels[name] for name in sorted(wheels)), request=request)


@dataclass(frozen=True)
class ContainerBuilder:
    """Compiles in a container of the base image, with no network."""

    engine: Engine
    base: Base
    has_bytecode: bool
    # Closed once the final image is in Docker, so that it can reuse the builder image's layers.
    cleanup: ExitStack
    context: Context
    where = "the base"

    def survey(self) -> dict[str, Any]:
        def look() -> Any:
            with Delivery([], None, self.context) as delivery:
                image = delivery.runnable(self.base, self.engine)
            with piped_container(self.engine, image, [self.base.python, "-Ic", _SURVEY]) as pipes:
                return _parse_survey(pipes.stdout.read(), pipes.stderr(), self.where)

        key = cache_key(_SURVEY, self.base.image.config, self.base.python)
        return dict(self.context.cache.remembered(Section.LAYERS, key, look))

    @contextmanager
    def environment(self, lock: Lock, folder: Path) -> Iterator[BuildEnvironment]:
        labels = image_annotations(lock, self.base, TIMESTAMP, bytecode=self.has_bytecode)
        bytecode_engine = self.engine if self.has_bytecode else None
        with Delivery([], self.engine, self.context) as delivery:
            _, engine_id = deliver_image(lock, self.base, {}, bytecode_engine, labels, delivery)
        assert engine_id
        # If envsmith is killed, the name tells what it is, and the next attempt takes it over.
        name = f"envsmith-builder:{folder.name}"
        self.engine.tag(engine_id, Reference.parse(name))
        self.cleanup.callback(self.engine.discard, name)
        command = [INTERPRETER, "-Ic", _DRIVER, "/tmp/envsmith"]
        start_driver = partial(piped_container, self.engine, engine_id, command, is_writable=True)
        yield BuildEnvironment(PREFIX, start_driver)


@dataclass(frozen=True)
class HostBuilder:
    """Compiles on this machine, in a temporary virtual environment."""

    python: Path
    context: Context
    where = "this machine"

    def survey(self) -> dict[str, Any]:
        result = capture([self.python, "-Ic", _SURVEY])
        return _parse_survey(result.stdout.encode(), result.stderr.encode(), self.where)

    @contextmanager
    def environment(self, lock: Lock, folder: Path) -> Iterator[BuildEnvironment]:
        venv, work = folder / "venv", folder / "work"

        @contextmanager
        def start_driver() -> Iterator[Pipes]:
            shutil.rmtree(work, ignore_errors=True)
            command = [str(venv / "bin/python"), "-Ic", _DRIVER, str(work)]
            pipe = subprocess.PIPE
            # In its own session Ctrl-C spares it, so that it can stop the compilers.
            driver = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
            into, out, errors = cast(list[BinaryIO], [driver.stdin, driver.stdout, driver.stderr])
            with suppress(BrokenPipeError), driver:
                yield Pipes(lambda data: (into.write(data), into.flush()), out, errors.read)

        try:
            with Wheels(lock, self.context, Jobs()) as wheels:
                build_venv(wheels, self.python, venv)
            yield BuildEnvironment(str(venv), start_driver)
        finally:
            shutil.rmtree(venv, ignore_errors=True)
            shutil.rmtree(work, ignore_errors=True)


def _parse_survey(output: bytes, stderr: bytes, where: str) -> dict[str, Any]:
    try:
        return dict(json.loads(output))
    except ValueError as error:
        message = f"the Python of {where} could not be run to compile with"
        evidence = stderr.decode(errors="replace").splitlines()
        raise UnfinishedError.because("build-failed", message, evidence=evidence) from error


@dataclass(frozen=True)
class Toolchain:
    """The compilers chosen for one package."""

    # Where gcc, g++ and the system's nvcc are. A pinned nvcc is in the environment.
    paths: Mapping[str, str]
    # What shapes a wheel, beyond what the lock pins.
    versions: Mapping[str, str]


def choose_toolchain(
    survey: Mapping[str, Any], where: str, lock: Lock, known: Toolkits, *, uses_cuda: bool
) -> Toolchain:
    """`survey` is what inside/survey.py printed."""
    needs = {"g++": survey["compilers"], "Python.h": survey["has_headers"]}
    if missing := " and ".join(name for name, is_there in needs.items() if not is_there):
        raise BrokenError.because("build-tool-missing", f"{where} lacks {missing} to compile with")
    compilers: dict[str, str] = survey["compilers"]
    paths, versions = {}, {"glibc": survey["glibc"]}
    if uses_cuda and lock.toolkit:
        release = lock.toolkit.release
        if lock.toolkit.origin == "system":
            paths["nvcc"] = _system_nvcc(survey["nvccs"], where, lock)
            versions["nvcc"] = survey["nvccs"][paths["nvcc"]]
            release = Release.parse(versions["nvcc"])
        compilers = _supported_by(release, known.newest_gcc(release), compilers, where)
    cxx, versions["gcc"] = next(iter(compilers.items()))
    return Toolchain({**paths, "g++": cxx, "gcc": "gcc".join(cxx.rsplit("g++", 1))}, versions)


def _system_nvcc(found: Mapping[str, str], where: str, lock: Lock) -> str:
    assert lock.toolkit
    locked = lock.toolkit.release
    releases = {path: Release.parse(version) for path, version in found.items()}
    usable = [path for path in found if releases[path].major == locked.major]
    if not usable:
        message, fix = f"{where} has no nvcc of CUDA {locked.major}", way_to_a_toolkit(lock)
        evidence = [f"{path} is {version}" for path, version in found.items()]
        raise BrokenError.because("toolkit-needed", message, fix, evidence=evidence)
    return min(usable, key=lambda path: releases[path] != locked)


def _supported_by(
    nvcc: Release, newest: int, found: Mapping[str, str], where: str
) -> dict[str, str]:
    """Keep the compilers that this nvcc supports: the default first, and then the newest."""
    default, *others = found
    in_order = [default, *sorted(others, key=lambda path: Version(found[path]), reverse=True)]
    supported = {path: found[path] for path in in_order if Version(found[path]).major <= newest}
    if not supported:
        present = " and ".join(dict.fromkeys(found.values()))
        message = f"nvcc {nvcc} supports gcc up to {newest}, and {where} has {present}"
        fix = f"Install g++-{newest} there; envsmith finds it by that name."
        raise BrokenError.because("host-compiler-unsupported", message, fix)
    return supported
