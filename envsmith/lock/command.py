"""`envsmith lock`: settle the request, resolve it, pin the base, write the file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.pylock import is_valid_pylock_path

from envsmith.compat.load import matrix_with
from envsmith.compat.matrix import Matrix
from envsmith.compat.rules import Stack
from envsmith.compat.this_machine import likely_driver, request_for_this_machine
from envsmith.context import Context
from envsmith.errors import BrokenError, UnfinishedError, UnreachableError, UsageError
from envsmith.findings import Finding, Ignored, finding
from envsmith.lock.apt.pins import upgradable, without_apt
from envsmith.lock.compile_notes import note_on_deepspeed
from envsmith.lock.existing import ExistingLock, changes_between, differences
from envsmith.lock.locker import Locker
from envsmith.lock.projects import require_no_published_twin
from envsmith.lock.result import LockResult, nearest_tested
from envsmith.lock.secrets import (
    require_no_value_in,
    tokens_in,
    variables_with_values_in,
    without_values,
)
from envsmith.model.file_names import DEFAULT_LOCK
from envsmith.model.job_files import JobFiles
from envsmith.model.lock import FORMAT_VERSION, Lock
from envsmith.model.lock_paths import LocalPaths
from envsmith.model.lockfile import format_lock, is_envsmith_lock, read_lock
from envsmith.model.request import Listing, Request, name_of
from envsmith.requirements.lines import RequirementLine
from envsmith.resolve.catalog import OPTIONAL_SOURCES
from envsmith.secrets.redaction import shown
from envsmith.sources.selection import url_not_allowed, usable_url
from envsmith.util.files import read_text, refuse_foreign, write_text
from envsmith.util.urls import is_url


@dataclass(frozen=True)
class LockOptions:
    """The flags of `envsmith lock`."""

    # Its listing has only the names of the files.
    request: Request
    output: Path
    upgrade: bool = False
    upgrade_packages: frozenset[str] = frozenset()
    no_ignore: tuple[str, ...] = ()
    no_apt: tuple[str, ...] = ()
    locked: bool = False
    force: bool = False
    # False for a lock that must come out the same on every machine.
    heeds_this_machine: bool = True


def make_lock(options: LockOptions, context: Context) -> LockResult:
    path = options.output
    if not is_valid_pylock_path(path):
        fix = "Name it pylock.toml or pylock.NAME.toml, with no dot in NAME; installers insist."
        raise UsageError.because("bad-input", f"{path.name} is not a valid name for a lock", fix)
    refuse_foreign(path, is_envsmith_lock, force=options.force)
    existing = _existing_lock(options)
    request, matrix = _settle(options.request, existing, context)
    request = without_apt(_heeding(request, options.no_ignore, existing), options.no_apt, existing)
    request, for_job, about_jobs = _with_jobs(request, existing, options, context)
    user, unread = None, _unread_files(request.listing, "-r", options)
    if request.listing and not unread:
        from envsmith.lock.from_requirements import read_for_lock  # Slow to import.

        user = read_for_lock(request, matrix, context, existing)
        request, context = (
            replace(request, listing=user.listing),
            replace(context, sources=user.sources),
        )
    request = request.with_urls(usable_url)
    context = _with_named_servers(request, context)
    previous = ExistingLock(existing, request, options.upgrade_packages) if existing else None
    _require_usable(previous, options)
    driver = likely_driver(request, matrix) if options.heeds_this_machine else None

    locker = Locker(
        request=request,
        context=context.about(None, request.matrix),
        existing=None if options.upgrade else previous,
        driver=driver,
        upgrade=options.upgrade,
        looks_for_shared_wheels=not options.locked,
        other_flags=[] if path == DEFAULT_LOCK else ["-o", str(path)],
    )
    try:
        lock, remarks = _lock_or_keep(locker, previous)
    except BrokenError as error:
        lines = user.files.requirements if user else ()
        placed = (_with_places(found, lines, for_job) for found in error.findings)
        raise BrokenError(*placed, *about_jobs) from error
    require_no_published_twin(lock)
    stack = Stack(lock.target, lock.cuda, lock.versions)
    if driver and (need := driver.unmet_need(stack, matrix, lock.min_driver)):
        remarks.append(driver.warning("the stack", need))
    remarks += [*note_on_deepspeed(lock), *unread, *about_jobs]
    if user:
        from envsmith.lock.from_requirements import held_to_files, notes_on_projects

        remarks += [*notes_on_projects(request), *held_to_files(lock, user)]

    lock = _as_stored(lock, options)
    stale = list(differences(existing, lock)) if existing else []
    if options.locked and stale:
        raise BrokenError.because("lock-stale", f"{path} is stale", evidence=stale)
    if existing and not stale and (options.locked or _needs_no_rewriting(existing, lock)):
        lock = existing  # Its notes tell how it came about, which a second search would not.
    remarks += Ignored(request.ignore).notes_on_unused(lock.notes)
    remarks += tokens_in(lock, path, existing)
    if lock is not existing:
        require_no_value_in(lock)
        write_text(path, format_lock(lock))
    changes = tuple(changes_between(existing, lock)) if existing else ()
    findings, tested = (*lock.notes, *remarks), nearest_tested(lock, matrix)
    is_written, pairs = lock is not existing, matrix.measured.bases(lock.versions)
    return LockResult(lock, findings, changes, is_written, tested, context.sources, for_job, pairs)


def _as_stored(lock: Lock, options: LockOptions) -> Lock:
    """Put the placeholders back, and name local files from the lock's own folder."""
    paths = LocalPaths()
    if options.heeds_this_machine:
        urls = [*lock.request.urls, *(file.url for file in lock.artifacts)]
        folder, has_code = options.output.parent, bool(lock.request.projects)
        paths = LocalPaths.for_new_lock(lock.request.paths, urls, folder, has_code=has_code)
    return replace(without_values(lock), paths=paths, newest_format=FORMAT_VERSION)


def _needs_no_rewriting(existing: Lock, lock: Lock) -> bool:
    is_clean = not variables_with_values_in(existing)
    return existing.packages == lock.packages and not lock.degraded and is_clean


def _with_named_servers(request: Request, context: Context) -> Context:
    """Let the login in each URL of the request serve all of that URL's server."""
    urls = [requirement.url for requirement in request.required if requirement.url]
    urls += [request.wheelhouse] if request.wheelhouse and is_url(request.wheelhouse) else []
    for url in urls:
        if not context.sources.allows(url):
            raise UsageError(url_not_allowed(url))
    sources = context.sources.with_logins_of(request.urls)
    if request.listing:
        from envsmith.resolve.from_files import with_main_index  # Slow to import.

        sources = with_main_index(sources, request.listing)
    return replace(context, sources=sources)


def _with_jobs(
    request: Request, existing: Lock | None, options: LockOptions, context: Context
) -> tuple[Request, Mapping[str, str], Sequence[Finding]]:
    """Add what the files of --for need. Also return the reasons, and what was not understood."""
    unread = _unread_files(request.jobs, "--for", options)
    if unread or not request.jobs:
        return request, {}, unread
    from envsmith.job.for_lock import read_job_files  # Slow to import.

    read = read_job_files(request, existing.request.jobs if existing else None, context)
    return replace(request, jobs=read.jobs), read.reasons, read.findings


def _with_places(
    found: Finding, lines: Sequence[RequirementLine], for_job: Mapping[str, str]
) -> Finding:
    blamed = (line for line in lines if name_of(line.requirement) in found.packages)
    places = [f"{line.place}: {line.requirement}" for line in blamed]
    places += [f"{name} is for {for_job[name]}" for name in found.packages if name in for_job]
    return replace(found, evidence=(*found.evidence, *map(shown, places)))


def _lock_or_keep(locker: Locker, previous: ExistingLock | None) -> tuple[Lock, list[Finding]]:
    """Make the lock, but never change a pin because its source does not answer."""
    try:
        lock = locker.lock()
    except UnreachableError as error:
        is_unchanged = previous and previous.is_settled and not locker.upgrade
        if not (previous and is_unchanged and error.source in OPTIONAL_SOURCES):
            raise
        message = f"the pins were kept without being checked again: {error}"
        return previous.lock, [replace(error.findings[0], severity="warning", message=message)]
    old_packages = previous.lock.packages if previous else ()
    for old in old_packages:
        source = old.artifact.source
        if source in lock.unreachable and old not in lock.packages:
            raise UnfinishedError.because(
                "source-unreachable",
                f"{source} does not answer, and the lock would lose {old.name} {old.version}",
                "Try again later, or write another lock with -o.",
                packages=[old.name],
            )
    return lock, []


def _existing_lock(options: LockOptions) -> Lock | None:
    if not options.output.is_file() or not is_envsmith_lock(read_text(options.output)):
        if options.locked:
            raise BrokenError.because("lock-stale", f"there is no lock at {options.output}")
        return None
    try:
        return read_lock(options.output)
    except UsageError as error:
        if options.force and not options.locked:
            return None
        raise UsageError(replace(error.findings[0], fix="Pass --force to replace it.")) from error


def _settle(flags: Request, existing: Lock | None, context: Context) -> tuple[Request, Matrix]:
    """Flags win over envsmith.yaml. If neither names a GPU: the existing lock's, or this one."""
    request = context.settings.request.overlaid(replace(flags, base=context.base(flags.base)))
    if existing and not request.gpus:
        request = existing.request.overlaid(request)
    matrix = matrix_with(request.matrix)
    if not request.gpus:
        request = request_for_this_machine(matrix).overlaid(request)
    if not request.gpus:
        fix = "Name the GPU that you will train on, such as --gpu a100."
        raise UsageError.because("bad-input", "no GPU was named, and nvidia-smi lists none", fix)
    if existing and set(matrix.gpus.find_all(request.gpus)) == set(existing.target.gpus):
        request = replace(request, gpus=existing.request.gpus)  # Another spelling is no change.
    return replace(request, resolver=None if request.resolver == "uv" else request.resolver), matrix


def _heeding(request: Request, entries: Sequence[str], existing: Lock | None) -> Request:
    """Drop what --no-ignore names. A cause alone stands for all its entries."""
    known, kept = {*request.ignore, *(existing.request.ignore if existing else ())}, request.ignore
    for entry in entries:
        dropped = {one for one in known if entry in (one, one.partition(":")[0])}
        if not dropped:
            fix = f"Name one of: {', '.join(sorted(known))}." if known else "Drop --no-ignore."
            raise UsageError.because("bad-input", f"{entry} is not ignored", fix)
        kept = tuple(one for one in kept if one not in dropped)
    return replace(request, ignore=kept)


def _unread_files(
    record: Listing | JobFiles | None, flag: str, options: LockOptions
) -> list[Finding]:
    """Warn if the files of -r or --for are gone, so that the lock's record of them is used."""
    if not (record and record.requirements) or any(Path(f).exists() for f in record.files):
        return []
    missing = f"{options.output} was made from {' and '.join(record.files)}, which cannot be found"
    fix = f"Restore it, or name the {'requirements' if flag == '-r' else 'job'} with {flag}."
    if options.locked:
        raise UsageError.because("bad-input", f"{missing}, so the lock may be stale", fix)
    message = f"{missing}, so the requirements that the lock records were used"
    return [finding("bad-input", message, severity="warning", fix=fix)]


def _require_usable(previous: ExistingLock | None, options: LockOptions) -> None:
    if previous and options.locked and not previous.has_same_request:
        stale = differences(previous.lock, replace(previous.lock, request=previous.request))
        raise BrokenError.because("lock-stale", f"{options.output} is stale", evidence=stale)
    known = (
        {*previous.lock.versions, *previous.lock.left_out, *previous.request.required_names}
        if previous
        else ()
    )
    if absent := sorted(options.upgrade_packages.difference(known, upgradable(previous))):
        message = f"{options.output} has no {' or '.join(absent)} to upgrade"
        raise UsageError.because("bad-input", message, "Check the name, or add it with --with.")
