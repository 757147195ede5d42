"""Give a trainer the tiny model and data, and judge its job by the steps that were seen."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Callable

from . import simulation
from .failures import LOG, describe_exit, end_of_log, not_simulated
from .installed import installed_packages
from .jobs import JobRecord, run_job
from .outcome import CheckFailedError, Outcome, Problem, outcome_for, passed, skipped
from .plan import Plan
from .tiny_files import write_model_and_data


def is_echo(error: Problem) -> bool:
    """Whether a launcher only passes on the failure of a process that it started."""
    return error.message.startswith(("CalledProcessError", "ChildFailedError"))


def train(package: str, entry_point: str, start: Callable[[], object], plan: Plan) -> Outcome:
    if "safetensors" not in installed_packages():
        return skipped("the tiny model needs safetensors, which is not installed")
    write_model_and_data()
    job = run_job(start, plan)
    for sentence in job.replaced:
        simulation.note_replacement(sentence)
    if job.status:
        problem = _why_it_failed(job, entry_point, plan)
        if problem.severity == "error" and package not in problem.packages:
            problem = replace(problem, packages=[*problem.packages, package])
        return outcome_for(problem)
    if fault := _fault_in_steps(job):
        raise CheckFailedError(Problem(f"{entry_point} {fault}", "wrong-result", [package]))
    if plan.on_gpu and not all(step.on_gpu for step in job.steps):
        message = f"{entry_point} trained on the CPU, not on the {plan.place}"
        problem = Problem(message, "gpu-not-visible", [package])
        return outcome_for(not_simulated(message, problem) if plan.simulated else problem)
    detours = (Problem(f"{package} did without one part: {gap}") for gap in job.gaps)
    return passed(
        f"{entry_point} took {len(job.steps)} steps on the {plan.place}, "
        "with a finite loss, and the weights changed",
        *(not_simulated(detour.message, detour) for detour in detours),
        steps=len(job.steps),
    )


def _why_it_failed(job: JobRecord, entry_point: str, plan: Plan) -> Problem:
    if job.errors and not is_echo(job.errors[0]):
        return job.errors[0]
    ending = job.errors[0].message if job.errors else describe_exit(job.status)
    problem = Problem(f"{entry_point}: {ending}", evidence=end_of_log(Path(LOG)))
    # Compiled code that is handed the CPU's memory for a GPU's may well crash.
    if plan.simulated and job.lost_a_process:
        return not_simulated(f"a process of {entry_point} died", problem)
    return problem


def _fault_in_steps(job: JobRecord) -> str | None:
    if not job.steps:
        return "ended without an optimizer step"
    if not all(step.is_finite for step in job.steps):
        return "took a step with a loss or weights that are not finite"
    if not any(step.changed_weights for step in job.steps):
        return "took steps that changed no weight"
    return None
