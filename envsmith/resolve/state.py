"""What one command's search has learnt so far, and how much more it may do."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.findings import Finding
from envsmith.resolve.failures import Unbuildable

_MOST_CHECKS = 60
_log = logging.getLogger(__name__)


class SearchTooLongError(Exception):
    """The search has used up its checks or its time."""


@dataclass(frozen=True)
class FailedSet:
    """A set that resolved, and the errors that the checks found in it."""

    versions: Mapping[str, Version]
    errors: Sequence[Finding]


@dataclass
class SearchState:
    """What the search has learnt and its budget, shared by all parts of the solver."""

    # The optional sources that failed, each with its error.
    failed_sources: dict[str, Finding] = field(default_factory=dict)
    # Whether GitHub failed for its API alone, so that its files are still worth asking for.
    has_github_files: bool = False
    # The error that the checks found in each prebuilt wheel that they rejected.
    rejected_wheels: list[Finding] = field(default_factory=list)
    # Ranges whose newest release is source code that can be built, for every resolution to see.
    source_only: list[Requirement] = field(default_factory=list)
    # Source code that a resolution would have taken, if it could be built.
    unbuildable: dict[str, Unbuildable] = field(default_factory=dict)
    # For each of those, the release that needed it.
    needed_by: dict[str, tuple[str, str]] = field(default_factory=dict)
    # The first of the sets with the fewest errors.
    closest: FailedSet | None = None
    checks_left: int = _MOST_CHECKS
    deadline: float | None = None

    def source_failed(self, source: str, error: Finding) -> None:
        _log.debug("going on without %s: %s", source, error.message)
        self.failed_sources[source] = error

    def keep_if_closest(self, versions: Mapping[str, Version], errors: Sequence[Finding]) -> None:
        if self.closest is None or len(errors) < len(self.closest.errors):
            self.closest = FailedSet(versions, errors)

    def start_again(self) -> None:
        """Reset the search after a source has failed. The failed sources stay failed."""
        self.rejected_wheels, self.checks_left = [], _MOST_CHECKS

    def allow(self, checks: int, seconds: float) -> None:
        self.checks_left, self.deadline = checks, time.monotonic() + seconds

    @property
    def is_half_spent(self) -> bool:
        return self.checks_left < _MOST_CHECKS / 2

    def require_budget(self) -> None:
        if self.checks_left <= 0 or (self.deadline and time.monotonic() > self.deadline):
            _log.debug("giving up, with %d checks left", self.checks_left)
            raise SearchTooLongError
