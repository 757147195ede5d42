"""Judge the check of a kernel package, which a job may never use."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

from .failures import gap_or_problem
from .installed import with_extras
from .outcome import Outcome, outcome_for, passed, skipped
from .plan import Plan
from .slow_paths import slow_paths


def outcome_of(package: str, compare: Callable[[], str], plan: Plan, module: str = "") -> Outcome:
    """`module` is given if transformers uses the package unasked, and hides its failures."""
    warnings = slow_paths(package, module, plan) if module else []
    try:
        return passed(compare(), *warnings)
    except Exception as error:
        problem = gap_or_problem(error, plan)
    # Trainers depend on these, and use them only for some models or settings.
    if problem.severity == "error" and package not in {*plan.stack, *with_extras(plan.named)}:
        problem = replace(problem, severity="warning")
        if any(warning.message.endswith(problem.message) for warning in warnings):
            return skipped(problem.message, *warnings)
    outcome = outcome_for(problem)
    return replace(outcome, problems=[*outcome.problems, *warnings])
