"""`envsmith check`: settle what is to be judged and for which machine, and judge it."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envsmith.analysis.checker import Checker
from envsmith.analysis.package_set import Conditions, Site, is_placeholder
from envsmith.analysis.usage import for_request
from envsmith.check.install_command import Place, install_command
from envsmith.check.result import CheckResult, Subject
from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.errors import EnvsmithError, UsageError
from envsmith.findings import Ignored
from envsmith.model.file_names import DEFAULT_LOCK
from envsmith.model.host import host_machine
from envsmith.model.lock import Lock, libraries_of
from envsmith.model.lockfile import is_envsmith_lock, parse_lock, read_lock, sound_lock_here
from envsmith.model.request import Request, name_of, public
from envsmith.model.target import Release, Target
from envsmith.model.wheel_identity import as_installed
from envsmith.sources.ranged import Remote

if TYPE_CHECKING:
    from envsmith.analysis.installed import Installation

_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH")


@dataclass(frozen=True)
class CheckOptions:
    """The flags of `envsmith check`."""

    # The target's flags.
    request: Request
    nvcc: Release | None = None
    code: Path | None = None
    # How many seconds to look for a change that passes.
    fix_time: float = 0


def check_lock(
    path: Path, options: CheckOptions, context: Context, remote: Remote | None = None
) -> CheckResult:
    _refuse_other_formats(path)
    lock, flags = read_lock(path), options.request
    context = context.about(lock, flags.matrix).with_logins_for(lock)
    matrix = context.matrix
    _require_same("Python", flags.python, lock.target.python, f"{path} is")
    gpus = matrix.gpus.find_all(flags.gpus) or lock.target.gpus
    _require_same("", gpus[0].machine, lock.target.machine, f"{path} is")
    conditions = Conditions(
        Target(gpus, lock.target.python, flags.glibc or lock.target.glibc),
        {*matrix.requested_by(lock.request), *lock.from_extras},
        flags.driver or lock.request.driver,
        options.nvcc,
        code=options.code,
        cuda=options.request.cuda,
        toolkit=lock.kept_toolkit,
        apt_libraries=libraries_of(lock.apt),
        ignored=ignored_by(lock.request, context.settings.request, flags),
    )
    checker = Checker(matrix, remote or context.remote)
    system = None
    if lock.base.location != "registry":
        from envsmith.analysis.local_images import system_of_base  # Slow to import.

        system = system_of_base(lock.base, lock.target.machine, context)
    context.progress.step(f"Checking the files of {len(lock.packages)} packages")
    site = checker.site_of(as_installed(lock), system)
    if system is None and lock.base.location != "registry":
        site.unchecked = (f"the libraries of the base {lock.base.reference}: it is not here",)
    conditions = for_request(conditions, lock.request)
    conditions = replace(conditions, named=(*conditions.named, *lock.from_extras))
    subject = Subject(conditions, lock.request, matrix, context, lock=lock)
    return CheckResult.of(checker.check(site, conditions), subject)


def _refuse_other_formats(path: Path) -> None:
    is_a_list = path.suffix in (".txt", ".in", ".yml", ".yaml", ".lock")
    if is_a_list or path.name in ("pyproject.toml", "setup.py") or path.is_dir():
        message = f"{path} lists requirements, and is not a lock of envsmith's"
        raise UsageError.because("bad-input", message, f"Run `envsmith check -r {path}`.")


def ignored_by(*requests: Request) -> Ignored:
    return Ignored(tuple(sorted({entry for request in requests for entry in request.ignore})))


def check_environment(folder: Path, options: CheckOptions, context: Context) -> CheckResult:
    from envsmith.analysis.file_tree import HostTree

    if not folder.is_dir():
        fix = "Name the folder that holds bin/python."
        raise UsageError.because("bad-input", f"there is no folder {folder}", fix)
    machine = host_machine()
    variables = {name: os.environ.get(name, "") for name in _LOADER_VARIABLES}
    place = Place(HostTree(), os.path.abspath(folder), is_image=False)
    return _check_place(place, variables, machine, options, context)


def check_image(reference: str, options: CheckOptions, context: Context) -> CheckResult:
    from envsmith.analysis.installed import prefix_on_path
    from envsmith.analysis.local_images import open_image

    gpus = _matrix_for(None, options, context).gpus.find_all(options.request.gpus)
    image = open_image(reference, gpus[0].machine if gpus else "x86_64", context)
    prefix = prefix_on_path(image.tree, image.variables.get("PATH", ""))
    if prefix is None:
        fix = "Name an image whose PATH leads to the environment's Python."
        raise UsageError.because("bad-input", f"{reference} has no python on its PATH", fix)
    place = Place(image.tree, prefix, is_image=True)
    return _check_place(place, image.variables, image.machine, options, context)


def _check_place(
    place: Place,
    variables: dict[str, str],
    machine: str,
    options: CheckOptions,
    context: Context,
) -> CheckResult:
    from envsmith.analysis.file_tree import text_at
    from envsmith.analysis.installed import read_installation

    tree, prefix = place.tree, place.prefix
    context.progress.step(f"Checking the files in {prefix}")
    found = read_installation(tree, prefix, variables, machine, context.cache)
    _require_same("Python", options.request.python, found.python, f"{prefix} is")
    text = text_at(tree, f"{prefix}/{DEFAULT_LOCK}")
    lock = parse_lock(text, f"the lock in {prefix}") if is_envsmith_lock(text) else None
    matrix = _matrix_for(lock, options, context)
    request = context.about(lock, options.request.matrix).request_with(options.request)
    system = found.site.system
    glibc = options.request.glibc or (system and system.glibc)
    gpus = matrix.gpus.find_all(request.gpus)
    conditions = Conditions(
        Target(gpus, found.python, glibc or matrix.defaults.glibc, machine),
        _requested_in(found, lock, matrix),
        request.driver,
        options.nvcc,
        knows_glibc=glibc is not None,
        code=options.code,
        cuda=options.request.cuda,
        toolkit=lock.kept_toolkit if lock else None,
        ignored=ignored_by(lock.request if lock else Request(), request),
    )
    if lock:
        conditions = for_request(conditions, lock.request)
    report = Checker(matrix, context.remote).check(found.site, conditions)
    subject = Subject(conditions, lock.request if lock else request, matrix, context)
    result = CheckResult.of(report, subject)
    if lock:
        return _with_way_to_rebuild(result, lock, found.site)
    if not (result.errors and options.fix_time):
        return result
    return _with_repair(result, found.site, place, options.fix_time)


def _with_way_to_rebuild(result: CheckResult, lock: Lock, site: Site) -> CheckResult:
    """An install command would leave it different from its lock."""
    locked = {name: public(version) for name, version in lock.versions.items()}
    if locked.items() <= result.versions.items() and not site.findings:
        way = "envsmith built this, so make the change with `envsmith lock`, then `envsmith build`."
    else:
        way = "It has changed since envsmith built it, so first run `envsmith build` again."
    return result.with_errors(lambda error: replace(error, fix=f"{error.fix} {way}"))


def _with_repair(result: CheckResult, site: Site, place: Place, seconds: float) -> CheckResult:
    from envsmith.check.repair import find_repair  # Slow to import.

    result.subject.context.progress.step("Looking for the smallest change that passes")
    try:
        fix = find_repair(site, result, seconds)
    except EnvsmithError as error:  # The check itself needs no index.
        return result.with_unchecked(f"a change that passes: {error}")
    if not fix.packages:
        return result.with_unchecked(f"a change that passes: {fix.why_none}")
    command = install_command(fix, place, site, result.subject)
    steps = fix.in_words(result.versions)
    doubt = " A longer --fix-time may find a smaller change." if fix.ran_out_of_time else ""
    how = f"Add this to its Dockerfile: RUN {command}" if place.is_image else f"Run: {command}"
    text = f"With {steps}, it passes this check.{fix.caution}{doubt} {how}"
    return replace(result.with_fix(text), command=command)


def _matrix_for(own_lock: Lock | None, options: CheckOptions, context: Context) -> Matrix:
    """Choose the matrix. The one that the environment's lock names may be on another machine."""
    if options.request.matrix or context.settings.request.matrix:
        return context.about(None, options.request.matrix).matrix
    return context.about(own_lock or sound_lock_here()).matrix_if_found


def _requested_in(found: Installation, lock: Lock | None, matrix: Matrix) -> set[str]:
    """Guess what the user wanted: the packages that they named, and those that nothing needs."""
    packages = found.site.packages
    needed = {name_of(r) for package in packages.values() for r in package.requires}
    # Installing from a lock or a freeze marks every package as requested.
    named = found.requested if len(found.requested & needed) < len(needed) / 2 else set()
    defaults = matrix.requested_by(lock.request if lock else Request())
    return {
        *defaults,
        *named,
        *(name for name in packages if name not in needed and not is_placeholder(name)),
    }


def _require_same(what: str, given: object, actual: object, subject: str) -> None:
    if given is not None and given != actual:
        message = f"{subject} for {what} {actual}, not {given}".replace("  ", " ")
        fix = "Drop that flag; or, for another target, lock again or check with -r."
        raise UsageError.because("bad-input", message, fix)
