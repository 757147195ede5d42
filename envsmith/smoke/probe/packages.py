"""List what is installed, and notice compiled files that have gone."""

from __future__ import annotations

import os

from .installed import installed_packages
from .outcome import Outcome, Problem, passed
from .plan import Plan


def check(plan: Plan) -> Outcome:
    packages = installed_packages().values()
    problems = []
    for package in packages:
        missing = [file.name for file in package.libraries if not os.path.exists(file.path)]
        if missing and package.record_is_exact:
            problems.append(
                Problem(
                    f"{package.name} {package.version} installed {missing[0]}, which is now gone",
                    "cuda-library-missing" if package.is_cuda_library else "package-damaged",
                    packages=[package.name],
                    file=missing[0],
                    evidence=missing,
                )
            )
    libraries = sum(len(package.libraries) for package in packages)
    return passed(
        f"{len(packages)} packages, with all {libraries} of their compiled files",
        *problems,
        versions={package.name: package.version for package in packages},
        requires={package.name: package.requires for package in packages},
    )
