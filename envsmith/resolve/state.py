"""What one command's search has learnt so far, and how much more it may do."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, field

from envsmith.findings import Finding

_MOST_CHECKS = 60
_log = logging.getLogger(__name__)


class SearchTooLongError(Exception):
    """The search has used up its checks or its time."""


@dataclass
class SearchState:
    """What the search has learnt and its budget, shared by all parts of the solver."""

    # The optional sources that failed, each with its error.
    failed_sources: dict[str, Finding] = field(default_factory=dict)
    # Whether GitHub failed for its API alone, so that its files are still worth asking for.
    has_github_files: bool = False
    # The error that the checks found in each prebuilt wheel that they rejected.
    rejected_wheels: list[Finding] = field(default_factory=list)
    checks_left: int = _MOST_CHECKS
    deadline: float | None = None

    def source_failed(self, source: str, error: Finding) -> None:
        _log.debug("going on without %s: %s", source, error.message)
        self.failed_sources[source] = error

    def start_again(self) -> None:
        """Reset the search after a source has failed. The failed sources stay failed."""
        self.rejected_wheels, self.checks_left = [], _MOST_CHECKS

    def allow(self, checks: int, seconds: float) -> None:
        self.checks_left, self.deadline = checks, time.monotonic() + seconds

    def require_budget(self) -> None:
        if self.checks_left <= 0 or (self.deadline and time.monotonic() > self.deadline):
            _log.debug("giving up, with %d checks left", self.checks_left)
            raise SearchTooLongError
