"""What every stage needs from its surroundings."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from envsmith.compat.load import load_matrix, matrix_with
from envsmith.compat.matrix import Matrix
from envsmith.compat.this_machine import request_for_this_machine
from envsmith.errors import UsageError
from envsmith.model.lock import Lock
from envsmith.model.lockfile import lock_here
from envsmith.model.request import Request
from envsmith.model.settings import Settings, read_settings
from envsmith.sources.selection import Sources, select_sources
from envsmith.util.cache.store import Cache
from envsmith.util.progress import Progress


@dataclass(frozen=True)
class Context:
    settings: Settings
    sources: Sources
    cache: Cache
    progress: Progress

    @classmethod
    def here(cls, progress: Progress, source_flags: Sequence[str] = ()) -> Context:
        settings = read_settings()
        return cls(
            settings, select_sources(source_flags, settings.sources), Cache.default(), progress
        )

    def base(self, flag: str | None) -> str | None:
        return flag or os.environ.get("ENVSMITH_BASE") or self.settings.request.base

    def matrix(self, flag: str | None, lock: Lock | None) -> Matrix:
        return _effective_matrix(flag or self.settings.request.matrix, lock)


def matrix_at_hand(
    lock: Lock | None, progress: Progress, settings: Settings | None = None
) -> Matrix:
    """For a command that a user's rules only inform. A lock often travels without their file."""
    try:
        return _effective_matrix((settings or read_settings()).request.matrix, lock)
    except UsageError as error:
        progress.step(f"Using only the shipped matrix: {error}")
        return load_matrix()


def _effective_matrix(named: str | None, lock: Lock | None) -> Matrix:
    """The shipped one, under the file of --matrix, else of envsmith.yaml, else of the lock."""
    recorded = lock.request.matrix if lock else None
    if recorded and not named and not os.path.exists(recorded):
        message = f"the lock was made with --matrix {recorded}, and there is no such file here"
        raise UsageError.because("bad-input", message, "Name that file with --matrix.")
    return matrix_with(named or recorded)


def settled(
    flags: Request, workspace: Context, matrix: Matrix, lock: Lock | None = None
) -> Request:
    """Flags win over envsmith.yaml. If neither names a GPU: a lock's, this machine's, or none."""
    request = workspace.settings.request.overlaid(flags)
    if request.gpus:
        return request
    lock = lock or lock_here()
    known = lock.request if lock else request_for_this_machine(matrix)
    return replace(request, gpus=known.gpus, driver=request.driver or known.driver)


def with_logins_for(lock: Lock, workspace: Context) -> Context:
    """A lock keeps no literal password, but the files that it was made from may still have it."""
    urls = [*lock.request.urls, *workspace.settings.request.urls]
    if lock.request.listing and lock.request.urls:
        from envsmith.requirements.read import read_user_files  # Slow to import.

        # Without them a server may refuse, and that error says what to do.
        with suppress(UsageError):
            files = read_user_files(list(map(Path, lock.request.listing.files)))
            urls += [line.url for line in files.indexes]
            urls += [x.requirement.url or "" for x in (*files.requirements, *files.constraints)]
    return replace(workspace, sources=workspace.sources.with_logins_of(urls))
