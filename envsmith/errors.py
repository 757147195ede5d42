"""The errors that end a command. Each carries findings and an exit status."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import ClassVar, Self

from envsmith.findings import Finding, finding

# What reading a document of the wrong shape can raise.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_FULL_DISK = re.compile(r"(?i)no space left on device|disk quota exceeded")


class EnvsmithError(Exception):
    """The base of all errors that end a command."""

    exit_status: ClassVar[int]

    def __init__(self, first: Finding, *more: Finding) -> None:
        super().__init__(first.message)
        self.findings = (first, *more)

    @classmethod
    def because(
        cls,
        cause: str,
        message: str,
        fix: str | None = None,
        *,
        packages: Iterable[str] = (),
        evidence: Iterable[str] = (),
    ) -> Self:
        return cls(finding(cause, message, fix=fix, packages=packages, evidence=evidence))


class BrokenError(EnvsmithError):
    """The thing examined is broken, or what was asked for is impossible."""

    exit_status = 1


class UsageError(EnvsmithError):
    """The flags or the input are wrong."""

    exit_status = 2


class UnfinishedError(EnvsmithError):
    """The network, Docker or the disk stopped the work."""

    exit_status = 3


class UnreachableError(UnfinishedError):
    """A source gave no answer, or none of use. Some work can go on without it."""

    def __init__(self, first: Finding, source: str) -> None:
        super().__init__(first)
        self.source = source


class InterruptedSearch(KeyboardInterrupt):
    """Ctrl-C during a search, with what it had found by then."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__()
        self.findings = findings


def full_disk_behind(findings: Iterable[Finding]) -> UnfinishedError | None:
    """The error for a full disk, if a program's output in these findings shows one."""
    for found in findings:
        is_other = found.cause not in ("disk-error", "shared-memory-too-small")
        lines = list(filter(_FULL_DISK.search, (found.message, *found.evidence)))
        if lines and is_other and found.severity == "error":
            return _full_disk(lines)
    return None


def _full_disk(evidence: list[str]) -> UnfinishedError:
    # A failed write names no file, so the fix names each place that is written to.
    fix = (
        "Make room in the current folder, in TMPDIR and in the cache: "
        "`envsmith cache prune` shrinks that, and ENVSMITH_CACHE moves it."
    )
    return UnfinishedError.because("disk-error", "a disk is full", fix, evidence=evidence)


def root_of(error: EnvsmithError | OSError) -> EnvsmithError:
    """The error to report: a full disk if that is behind it, otherwise the error itself."""
    if isinstance(error, OSError):
        if _FULL_DISK.search(str(error)):
            return _full_disk([str(error)])
        return UnfinishedError.because("disk-error", str(error))
    return full_disk_behind(error.findings) or error
