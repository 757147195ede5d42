"""Import the stack with a GPU in sight, since packages then import more than they do on a CPU."""

from __future__ import annotations

import importlib
import signal
from dataclasses import replace
from functools import partial

from . import simulation
from .failures import gap_or_problem, in_fork
from .installed import Package, installed_packages
from .outcome import Outcome, Problem, passed, skipped
from .plan import Plan

_FRAMEWORKS = {"torch", "triton", "transformers"}


def check(plan: Plan) -> Outcome:
    packages = [
        p for p in installed_packages().values() if _is_built_on_torch(p) and _modules_of(p, plan)
    ]
    required = [package for package in packages if package.name in plan.stack]
    # No job may ever import the others, so they only warn, even if they crash or hang. They go
    # first, since a process that has started CUDA cannot be forked.
    problems = [
        replace(problem, severity="warning") if problem.severity == "error" else problem
        for package in packages
        if package not in required
        for problem in in_fork(partial(_import_in_time, package, plan), package, None)
    ]
    own = [problem for package in required for problem in _import(package, plan)]
    names = ", ".join(sorted(package.name for package in required))
    outcome = passed(f"{names} import with a GPU in sight", *own, *problems)
    if own and outcome.status == "passed":
        return skipped(own[0].message, *own, *problems)
    return outcome


def _is_built_on_torch(package: Package) -> bool:
    return not _FRAMEWORKS.isdisjoint({package.name, *package.required_names})


def _import_in_time(package: Package, plan: Plan) -> list[Problem]:
    signal.alarm(1 + int(plan.time_limit / 4))
    return _import(package, plan)


def _import(package: Package, plan: Plan) -> list[Problem]:
    simulation.forget_gaps()
    try:
        for module in _modules_of(package, plan):
            importlib.import_module(module)
    except (Exception, SystemExit) as error:
        return [gap_or_problem(error, plan)]
    return []


def _modules_of(package: Package, plan: Plan) -> list[str]:
    """List the module named after the package, or its only one, and the parts that jobs use."""
    files = {file.name for file in package.files}
    tops = {name.split("/")[0] for name in files if name.partition("/")[2] == "__init__.py"}
    main = tops if len(tops) == 1 else tops & {package.name.replace("-", "_")}
    parts = plan.lazy_modules.get(package.name, [])
    paths = {part: part.replace(".", "/") for part in parts}
    return [
        *main,
        *(part for part, path in paths.items() if files & {f"{path}.py", f"{path}/__init__.py"}),
    ]
