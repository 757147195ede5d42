"""What the search for a torch ends with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from envsmith.compat.matrix import TorchBuild
from envsmith.compat.rules import Conflict
from envsmith.model.target import Release
from envsmith.resolve.candidates import Candidate
from envsmith.resolve.failures import Failure
from envsmith.resolve.named import Goal
from envsmith.resolve.solver import Solution


@dataclass(frozen=True)
class OtherPython:
    """The named packages need this Python, so the choice must start again."""

    python: Release


@dataclass(frozen=True)
class PassedOver:
    """A torch that was not chosen, and the rule or failure that counted against it."""

    build: TorchBuild
    why: Conflict | Failure


@dataclass(frozen=True)
class Choice:
    """The set to lock, and what the lock's notes must say of the way to it."""

    candidate: Candidate
    goal: Goal
    solution: Solution
    # The default packages that it lacks, with the reasons.
    left_out: Mapping[str, str]
    # A build that is nearer to --cuda, and does not take the whole stack.
    nearer_cuda: PassedOver | None = None
    # This machine's driver, if the best torch would not have run on it.
    limiting_driver: Version | None = None
    # Why each torch that was tried did not take the whole stack.
    failures: Mapping[Version, Failure] = field(default_factory=dict)
    # The releases that uv would give, which `goal` may have given up.
    first_aim: Mapping[str, Version] = field(default_factory=dict)
    # What made each named package give up the release that uv would give.
    held_back: Mapping[str, Failure] = field(default_factory=dict)
