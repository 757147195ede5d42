"""The errors that end a command. Each carries findings and an exit status."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar, Self

from envsmith.findings import Finding, finding

# What reading a document of the wrong shape can raise.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class EnvsmithError(Exception):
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
    """Bad flags or bad input."""

    exit_status = 2


class UnfinishedError(EnvsmithError):
    """The network, the engine or the disk stopped the work."""

    exit_status = 3


class UnreachableError(UnfinishedError):
    """A source gave no answer at all. Some work can go on without it."""

    def __init__(self, first: Finding, source: str) -> None:
        super().__init__(first)
        self.source = source
