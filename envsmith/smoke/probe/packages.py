"""List what is installed, and notice compiled files that have gone."""

from __future__ import annotations

import os
import re
import sys

from .installed import installed_packages, name_in, numbers
from .outcome import Outcome, Problem, passed
from .plan import Plan

_METADATA = re.compile(r"(.*)/([^/-]+)[^/]*\.(?:dist|egg)-info(?:/METADATA|/PKG-INFO)?")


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
        *_hub_kernels(),
        versions={package.name: package.version for package in packages},
        not_its_own=_not_its_own(),
        requires={
            package.name: on_torch
            for package in packages
            if (on_torch := [text for text in package.requires if name_in(text) == "torch"])
        },
    )


def _not_its_own() -> list[str]:
    """List packages that were not installed here, but are on PYTHONPATH or part of another."""
    packages = installed_packages().values()
    shipped = {
        (match[1], name_in(match[2]))
        for package in packages
        for file in package.files
        if "-info" in file.name
        and (match := _METADATA.fullmatch(file.path))
        and name_in(match[2]) != package.name
    }
    prefix = os.path.join(os.path.realpath(sys.prefix), "")
    return [
        p.name for p in packages if not p.site.startswith(prefix) or (p.site, p.name) in shipped
    ]


def _hub_kernels() -> list[Problem]:
    """The other checks run offline, so they switch these kernels off."""
    versions = {name: numbers(package.version) for name, package in installed_packages().items()}
    is_on = os.environ.get("USE_HUB_KERNELS", "YES").upper() in ("1", "ON", "YES", "TRUE")
    if not (is_on and "kernels" in versions and versions.get("transformers", ()) >= (5, 25)):
        return []
    message = (
        "on a GPU, jobs here fetch kernels from the Hub, and fail offline; those kernels were not "
        "tested, since the checks set USE_HUB_KERNELS=NO"
    )
    return [Problem(message, "unlocked-download", ["transformers", "kernels"], severity="warning")]
