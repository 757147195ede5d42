"""A link-checked wheel for each package that is compiled: from the wheelhouse, or made here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envsmith.analysis.checker import Checker
from envsmith.analysis.package_set import Conditions, Site
from envsmith.analysis.system import System
from envsmith.build.compile.builders import Builder
from envsmith.build.compile.compiler import Compiled, Compiler
from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.errors import BrokenError, UnfinishedError, UsageError
from envsmith.findings import Finding
from envsmith.lock.wheelhouse import share
from envsmith.model.lock import Artifact, Lock, LockedPackage
from envsmith.model.wheel_identity import shared_wheel
from envsmith.sources.download import fetch_all
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import sha256_of
from envsmith.util.urls import local_path


@dataclass(frozen=True)
class Extensions:
    compiled: Sequence[Compiled] = ()
    findings: list[Finding] = field(default_factory=list)

    @property
    def wheels(self) -> dict[str, Path]:
        return {result.name: result.wheel for result in self.compiled}


def compile_extensions(
    lock: Lock,
    builder: Callable[[], Builder],
    system: Callable[[], System | None],
    wheelhouse: str | None,
    context: Context,
) -> Extensions:
    """`builder` is asked for only if something is not shared. `system` is where it will run."""
    packages = [package for package in lock.packages if package.compilation]
    if not packages:
        return Extensions()
    matrix = context.about(lock).matrix_if_found
    wheelhouse = wheelhouse or lock.request.wheelhouse
    surroundings = (context.sources, context.cache, context.progress)

    def obtain(package: LockedPackage) -> Compiled:
        if wheel := shared_wheel(package, wheelhouse):
            _require_present(wheel, context)
            return Compiled(package.name, fetch_all([wheel], *surroundings)[wheel])
        if not (package.compilation and package.compilation.files):
            message = f"the lock does not say how {package.name} {package.version} is compiled"
            raise UsageError.because("source-build-needed", message, "Run `envsmith lock` again.")
        return Compiler(lock, builder(), matrix.toolkits, *surroundings).compiled(package)

    compiled = [obtain(package) for package in packages]
    context.progress.step(f"Checking the links of {', '.join(c.name for c in compiled)}")
    findings = _link_checked(lock, compiled, system(), matrix, context)
    if wheelhouse:
        findings += [share(c.wheel, c.name, wheelhouse) for c in compiled if c.log]
    return Extensions(compiled, findings)


def _require_present(wheel: Artifact, context: Context) -> None:
    path, cached = local_path(wheel.url), context.cache.entry(Section.FILES, wheel.sha256)
    if not (wheel.url and (path is None or path.exists())) and not cached.exists():
        message = f"the lock pins {path or wheel.filename}, which is not there"
        fix = "Name the folder with --wheelhouse; or lock with --upgrade, to compile it afresh."
        raise UnfinishedError.because("source-unreachable", message, fix)


def _link_checked(
    lock: Lock,
    compiled: Sequence[Compiled],
    system: System | None,
    matrix: Matrix,
    context: Context,
) -> list[Finding]:
    wheels = {
        c.name: Artifact(c.wheel.name, c.wheel.as_uri(), sha256_of(c.wheel), None, "url")
        for c in compiled
    }
    installed = [
        replace(p, artifact=wheels[p.name], source_build=None) if p.name in wheels else p
        for p in lock.packages
    ]
    checker = Checker(matrix, context.remote)
    site = checker.site_of(installed, system)
    conditions = Conditions(
        lock.target, set(wheels), lock.request.driver, toolkit=lock.kept_toolkit
    )
    report = checker.check(site, conditions, follows_imports=False)
    findings = [found for found in report.measured if wheels.keys() & set(found.packages)]
    if errors := [found for found in findings if found.severity == "error"]:
        raise BrokenError(*errors)
    logs = {result.name: result.log for result in compiled}
    for package in lock.packages:
        work = package.compilation
        if work and work.needs_kernels and not _has_kernels(site, package.name):
            raise BrokenError.because(
                "cuda-part-skipped",
                f"{package.name} has CUDA source, but its build left all GPU code out",
                packages=[package.name],
                evidence=[f"the log is {log}"] if (log := logs[package.name]) else (),
            )
    return findings


def _has_kernels(site: Site, name: str) -> bool:
    package = site.packages[name]
    libraries = map(package.library, site.library_paths(package))
    return any(library and library.gpu_code.fatbins for library in libraries)
