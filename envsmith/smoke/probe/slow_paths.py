"""Notice an installed package that transformers would pass over for slow plain torch.

It catches any error from importing one, and at most says that the package is not installed.
"""

from __future__ import annotations

import importlib
import importlib.util
import re
from dataclasses import replace
from pathlib import Path

from .failures import gap_or_problem
from .outcome import Problem
from .plan import Plan

_WANTED = r'use_kernel_func_from_hub_with_fallback\(\s*"(\w+)",\s*"{}"'


def slow_paths(package: str, module: str, plan: Plan) -> list[Problem]:
    if importlib.util.find_spec("transformers") is None:
        return []
    try:
        reason = _why_passed_over(package, module)
        problem = Problem(reason) if reason else None
    except Exception as error:
        problem = gap_or_problem(error, plan)
    if problem is None or problem.cause == "not-simulated":
        return []
    message = f"{package} is installed, but transformers would take a slow path: {problem.message}"
    packages = list(dict.fromkeys([package, *problem.packages]))
    return [
        replace(problem, message=message, cause="slow-path", packages=packages, severity="warning")
    ]


def _why_passed_over(package: str, module: str) -> str | None:
    from transformers.utils import import_utils

    importlib.import_module(module)
    question = f"is_{package.replace('-', '_')}_available"
    if not getattr(import_utils, question, lambda: True)():
        return f"its {question}() refuses this release"
    for function, path in _functions_wanted(module).items():
        if not hasattr(importlib.import_module(path), function):
            return f"{path} has no {function}"
    return None


def _functions_wanted(module: str) -> dict[str, str]:
    """Read what this transformers' models take from the package, and from which of its modules."""
    import transformers

    sources = Path(transformers.__file__).parent.glob("models/*/modeling_*.py")
    pattern = re.compile(_WANTED.format(module))
    names = {name for source in sources for name in pattern.findall(source.read_text("utf-8"))}
    if not names:
        return {}
    hub_kernels = importlib.import_module("transformers.integrations.hub_kernels")
    parts = getattr(hub_kernels, "_KERNELS_INTERNAL_PATH_MAPPINGS", {})
    return {name: f"{module}.{parts[name]}" if name in parts else module for name in sorted(names)}
