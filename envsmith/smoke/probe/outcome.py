"""How a check ends."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Problem:
    """Something wrong. With no cause, envsmith looks for one in the message and evidence."""

    message: str
    cause: str | None = None
    packages: list[str] = field(default_factory=list)
    file: str | None = None
    evidence: list[str] = field(default_factory=list)
    severity: str = "error"


@dataclass(frozen=True)
class Outcome:
    """How a check ended, with its problems and the facts that it collected."""

    status: str
    reason: str
    problems: list[Problem] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Outcome:
        problems = [Problem(**problem) for problem in fields["problems"]]
        return cls(fields["status"], fields["reason"], problems, fields["facts"])


class CheckFailedError(Exception):
    """Ends a check from deep inside it."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


def passed(reason: str, *problems: Problem, **facts: Any) -> Outcome:
    """A pass, unless one of the problems is an error."""
    if any(problem.severity == "error" for problem in problems):
        return failed(*problems, **facts)
    return Outcome("passed", reason, list(problems), facts)


def skipped(reason: str, *remarks: Problem, **facts: Any) -> Outcome:
    return Outcome("skipped", reason, list(remarks), facts)


def failed(*problems: Problem, **facts: Any) -> Outcome:
    first_error = next(problem for problem in problems if problem.severity == "error")
    return Outcome("failed", first_error.message, list(problems), facts)


def outcome_for(problem: Problem) -> Outcome:
    return failed(problem) if problem.severity == "error" else skipped(problem.message, problem)
