"""What every stage needs from its surroundings."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from envsmith.errors import UsageError
from envsmith.lockfile import Lock
from envsmith.matrix.load import load_matrix, matrix_with
from envsmith.matrix.model import Matrix
from envsmith.progress import Progress
from envsmith.settings import Settings, read_settings
from envsmith.sources.cache import Cache
from envsmith.sources.selection import Sources, select_sources


@dataclass(frozen=True)
class Workspace:
    settings: Settings
    sources: Sources
    cache: Cache
    progress: Progress

    @classmethod
    def here(cls, progress: Progress, source_flags: Sequence[str] = ()) -> Workspace:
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
