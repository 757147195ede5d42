"""`envsmith lock -r`: every line is locked as it stands, or is reported with its place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.errors import BrokenError, UsageError
from envsmith.findings import Finding, finding
from envsmith.model.lock import Lock
from envsmith.model.request import Request, name_of
from envsmith.model.target import Target
from envsmith.requirements.lines import FormatLine, Unusable
from envsmith.requirements.other_locks import RELOCK
from envsmith.requirements.projects import from_here
from envsmith.requirements.pyproject import ProjectFiles
from envsmith.requirements.read import require_no_clash
from envsmith.requirements.uv_sources import PYPROJECT, workspace_of
from envsmith.resolve.from_files import UserListing, read_files, read_listing
from envsmith.sources.selection import url_not_allowed


def read_for_lock(
    request: Request, matrix: Matrix, context: Context, existing: Lock | None
) -> UserListing:
    assert request.listing
    overruled = {*map(name_of, request.required), *request.without}
    files = read_files(request.listing, context, overruled, request.run_setup)
    python, glibc = request.python or matrix.defaults.python, matrix.defaults.glibc
    target = Target(matrix.gpus.find_all(request.gpus), python, glibc)
    lines = [
        line
        for line in (*files.requirements, *files.constraints)
        if target.admits(line.requirement) and name_of(line.requirement) not in overruled
    ]
    errors = [
        finding("bad-input", f"{entry.place}: {entry.reason}", fix=entry.fix)
        for entry in files.unusable
        if entry.name not in overruled
    ]
    for line in lines:
        if line.requirement.url and not context.sources.allows(line.requirement.url):
            errors.append(url_not_allowed(line.requirement.url, f"{line.place}: "))
    if errors:
        raise UsageError(*errors)
    require_no_clash(lines)
    known = existing.request.listing if existing else None
    user = read_listing(request.listing, files, context, known)
    hashed = tuple(x for x in user.files.requirements if name_of(x.requirement) not in overruled)
    return replace(user, files=replace(user.files, requirements=hashed))


def held_to_files(lock: Lock, user: UserListing) -> Iterator[Finding]:
    """Stop at a file that the user's hashes exclude, and say what was not followed."""
    artifacts = {package.name: package.artifact for package in lock.packages}
    for line in user.files.requirements:
        artifact = artifacts.get(name_of(line.requirement))
        is_bound = line.hashes and lock.target.admits(line.requirement)
        # Another tool's lock knows only the index's files, and not a wheel from elsewhere.
        if line.is_locked and artifact and artifact.source not in ("pypi", "url"):
            continue
        if artifact and is_bound and artifact.sha256 not in line.hashes:
            raise BrokenError.because(
                "hash-mismatch",
                f"{line.place}: none of its hashes is that of {artifact.filename}",
                "If they were made for another Python, platform or index, remove them.",
                packages=[name_of(line.requirement)],
                evidence=[f"sha256:{artifact.sha256}"],
            )
    for reason in user.ignored:
        fix = "Remove that line, or allow its source."
        yield finding("bad-input", f"{reason}, so it was not followed", severity="warning", fix=fix)
    for entry in (*user.files.unfollowed, *_formats_not_met(lock, user.files.formats)):
        message = f"{entry.place}: {entry.reason}"
        yield finding("bad-input", message, severity="warning", fix=entry.fix)
    if skipped := user.files.skipped:
        message = f"these are not packages of the index, and were left out: {', '.join(skipped)}"
        yield finding("line-skipped", message, severity="note")


def _formats_not_met(lock: Lock, lines: Sequence[FormatLine]) -> Iterator[Unusable]:
    """As for pip, the last line that names a package counts, and else the last :all:."""
    unmet: dict[FormatLine, list[str]] = {}
    for package in lock.packages:
        named = [line for line in lines if package.name in line.names]
        ruling = (named or [line for line in lines if line.names & {":all:", ":none:"}])[-1:]
        for line in ruling:
            wants_wheel = line.option == "--only-binary"
            if ":none:" not in line.names and wants_wheel != package.artifact.is_wheel:
                unmet.setdefault(line, []).append(package.name)
    for line, names in unmet.items():
        other = "source code" if line.option == "--only-binary" else "a wheel"
        reason = f"{line.option} is not followed: the lock has {other} for {', '.join(names)}"
        yield Unusable(line.place, None, reason, "Name the file that you want, as NAME @ URL.")


def notes_on_projects(request: Request) -> Iterator[Finding]:
    """Point out what a user who names only part of a project may have meant."""
    paths = list(map(Path, request.listing.files if request.listing else ()))
    for path in paths:
        root = workspace_of(ProjectFiles(path / PYPROJECT).document)[0] if path.is_dir() else None
        beside = (
            [from_here(root.path.with_name(name)) for name in RELOCK] if root is not None else []
        )
        for lock in (lock for lock in beside if lock.is_file() and lock not in paths):
            message = f"the pins of {lock} were not read"
            yield finding("line-skipped", message, severity="note", fix=f"To keep them: -r {lock}")
    if len(paths) == 1 and paths[0].name == PYPROJECT and not request.projects:
        message = f"{paths[0]} stands for its requirements, without the project's own code"
        fix = f"To add the code: -r {paths[0].parent}"
        yield finding("line-skipped", message, severity="note", fix=fix)
