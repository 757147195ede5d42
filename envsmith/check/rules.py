"""What the matrix and the packages' own metadata say about a fixed set."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.check.package import Package
from envsmith.check.site import Conditions, Site
from envsmith.findings import Finding, finding
from envsmith.matrix.model import Matrix
from envsmith.matrix.rules import Conflict, Stack
from envsmith.request import driver_meets, driver_text, name_of

# Rules with these causes describe PyPI's files, and another build of that release may differ.
_ABOUT_BYTES = (
    "cuda-library-missing",
    "cxx11-abi-mismatch",
    "glibc-too-old",
    "gpu-arch-unsupported",
)


def stack_of(site: Site, conditions: Conditions, matrix: Matrix) -> Stack:
    versions = {name: Version(package.version.public) for name, package in site.packages.items()}
    cuda = site.torch_cuda
    if not site.torch_record:
        cuda = matrix.cuda_of(versions.get("torch"))
    sources = frozenset(name for name, package in site.packages.items() if package.is_source)
    return Stack(conditions.target, cuda, versions, sources, conditions.nvcc)


def broken_rules(
    site: Site, stack: Stack, matrix: Matrix, sound: Collection[str], *, fetches_binaries: bool
) -> Iterator[Finding]:
    """`sound` names the packages whose libraries were read and found in order.

    With `fetches_binaries`, an sdist's setup.py may download a wheel in place of compiling.
    """
    conflicts = matrix.conflicts_in(stack)
    if fetches_binaries:
        prebuilt = matrix.conflicts_in(replace(stack, from_source=frozenset()))
        conflicts += [rule for rule in prebuilt if rule not in conflicts]
    for rule in conflicts:
        if not _is_refuted(rule, site, sound):
            escape = next(rule.escapes(), None)
            yield rule.describe(stack, f"Use {escape}." if escape else None)
    for need in matrix.undeclared:
        if need.condition.holds(stack) and need.needs not in {*stack.versions, *site.unread}:
            names = list(need.condition.packages)
            message = f"{site.packages[names[0]]} needs {need.needs}: {need.reason}"
            fix = f"Add {need.needs} to the requirements."
            yield finding(
                "package-api-mismatch", message, severity="warning", fix=fix, packages=names
            )


def _is_refuted(rule: Conflict, site: Site, sound: Collection[str]) -> bool:
    subject = site.packages[list(rule.condition.packages)[-1]]
    may_differ = site.is_installed or subject.version.local is not None
    return rule.cause in _ABOUT_BYTES and may_differ and subject.name in sound


def host_faults(
    site: Site, stack: Stack, conditions: Conditions, matrix: Matrix
) -> Iterator[Finding]:
    torch, driver = site.packages.get("torch"), conditions.driver
    if site.torch_lacks_cuda:
        yield finding(
            "cpu-only-torch",
            f"{torch} is built without CUDA",
            severity="error" if conditions.target.gpus else "warning",
            packages=["torch"],
        )
    elif driver and stack.cuda and not driver_meets(driver, floor := matrix.min_driver(stack)):
        message = (
            f"{torch} (CUDA {stack.cuda}) and what comes with it need driver {driver_text(floor)}, "
            f"and the target has {driver_text(driver)}"
        )
        yield finding("driver-too-old", message, packages=["torch"])
    if stack.cuda and conditions.cuda not in (None, stack.cuda):
        message = (
            f"CUDA {conditions.cuda} was asked for, and {torch} is the CUDA {stack.cuda} build"
        )
        yield finding("cuda-substituted", message, severity="warning", packages=["torch"])


def unmet_requirements(site: Site, conditions: Conditions, matrix: Matrix) -> Iterator[Finding]:
    for package in site.packages.values():
        for requirement in _requirements(package, matrix):
            other = site.packages.get(name_of(requirement))
            if other and requirement.specifier.contains(other.version, prereleases=True):
                continue
            if not conditions.target.admits(requirement):
                continue
            if other is None and not site.is_installed:
                continue  # It was set aside, and is listed as unchecked.
            wanted = f"{requirement.name}{requirement.specifier}"
            found = f"the set has {other.version}" if other else "it is not installed"
            yield finding(
                "requirement-conflict",
                f"{package} requires {wanted}, and {found}",
                # An installer refuses such a set, but one that is installed may well work.
                severity="warning" if site.is_installed else "error",
                fix=f"Use {wanted}, or another release of {package.name}.",
                packages=[package.name, name_of(requirement)],
                evidence=[wanted],
            )


def _requirements(package: Package, matrix: Matrix) -> list[Requirement]:
    if package.is_source and package.name in matrix.sdists:
        return list(map(Requirement, matrix.sdists[package.name].requirements_of(package.version)))
    return list(package.requires)
