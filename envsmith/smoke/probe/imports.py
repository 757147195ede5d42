"""Import the stack with a GPU in sight, since packages then import more than they do on a CPU."""

from __future__ import annotations

import importlib
from dataclasses import replace

from .failures import gap_or_problem
from .installed import Package, installed_packages
from .outcome import Outcome, passed, skipped
from .plan import Plan

# These packages put off their real imports until a job asks for such a name.
_WHAT_JOBS_USE = {
    "transformers": ["transformers.trainer", "transformers.modeling_utils"],
    "trl": ["trl.trainer.sft_trainer"],
    "xformers": ["xformers.ops"],
}
_FOUNDATIONS = {"torch", "triton", "transformers"}


def check(plan: Plan) -> Outcome:
    imported, problems = [], []
    for package in installed_packages().values():
        is_built_on_it = not _FOUNDATIONS.isdisjoint({package.name, *package.required_names})
        is_wanted = package.name in plan.stack
        modules = _modules_of(package) if is_built_on_it or package.name in _WHAT_JOBS_USE else []
        try:
            for module in modules:
                importlib.import_module(module)
        except (Exception, SystemExit) as error:
            problem = gap_or_problem(error, plan)
            # Nobody asked for it, so no job may ever import it.
            is_spare = problem.severity == "error" and not is_wanted
            problems.append(replace(problem, severity="warning") if is_spare else problem)
        else:
            imported += [package.name] if modules else []
    outcome = passed(f"{', '.join(sorted(imported))} import with a GPU in sight", *problems)
    gaps = [problem for problem in problems if problem.cause == "not-simulated"]
    return skipped(gaps[0].message, *problems) if gaps and outcome.status == "passed" else outcome


def _modules_of(package: Package) -> list[str]:
    """The one that is named after it, or else its only one; and the parts that jobs use."""
    files = {file.name for file in package.files}
    tops = {name.split("/")[0] for name in files if name.partition("/")[2] == "__init__.py"}
    namesake = tops & {package.name.replace("-", "_")}
    parts = _WHAT_JOBS_USE.get(package.name, [])
    paths = {part: part.replace(".", "/") for part in parts}
    return [
        *(namesake or (tops if len(tops) == 1 else ())),
        *(part for part, path in paths.items() if files & {f"{path}.py", f"{path}/__init__.py"}),
    ]
