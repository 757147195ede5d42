"""`envsmith check -r`: complete the user's requirements, judge them, and look for a fix."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envsmith.bytesource import DamagedError
from envsmith.check.checker import Checker, Report
from envsmith.check.site import Conditions
from envsmith.errors import BrokenError
from envsmith.findings import Finding, finding
from envsmith.matrix.load import load_matrix
from envsmith.matrix.model import Matrix
from envsmith.pipeline.checking import CheckOptions, settled
from envsmith.pipeline.workspace import Workspace
from envsmith.request import Request, name_of, pinned_version
from envsmith.requirements import read_requirements
from envsmith.resolve.inspection import Inspector
from envsmith.resolve.mending import Mender
from envsmith.resolve.pins import PinSet
from envsmith.resolve.search import Solution
from envsmith.resolve.uv_engine import UvEngine
from envsmith.sources.index_client import require_an_answer
from envsmith.sources.ranged import LocalFile, Remote
from envsmith.sources.zips import require_no_bomb
from envsmith.target import Release, Target
from envsmith.urls import redact


def check_requirements(
    paths: Sequence[Path],
    options: CheckOptions,
    workspace: Workspace,
    seconds_for_fix: float,
    matrix: Matrix | None = None,
) -> Report:
    matrix, sources = matrix or load_matrix(), workspace.sources
    file = read_requirements(list(paths))
    request = settled(options.request, workspace, matrix)
    python = request.python or _python_for(file.requirements, matrix)
    target = Target(
        matrix.gpus.find_all(request.gpus), python, request.glibc or matrix.defaults.glibc
    )
    listed = Request(required=tuple(file.requirements)).required_on(target)
    barred = [r for r in listed if r.url and not sources.allows(r.url)]
    requirements = [r for r in listed if r not in barred]
    unchecked = [
        *(
            f"{place}: another index is named, and only the main one is read"
            for place in file.other_indexes
        ),
        *(f"{place}: source code is not read" for place in file.from_source),
        *(f"{redact(str(r.url))}: its server is not among the allowed sources" for r in barred),
    ]
    unread: set[str] = {
        canonicalize_name(name or "source code") for name in file.from_source.values()
    }
    unread |= set(map(name_of, barred))

    sources = replace(sources, named_urls=tuple(r.url for r in requirements if r.url))
    _require_sound_archives(requirements)
    require_an_answer(sources.index_url)
    requested = {"torch", *map(name_of, requirements)}
    knows_glibc = request.glibc is not None
    conditions = Conditions(
        target, requested, request.driver, options.nvcc, knows_glibc, options.code, request.cuda
    )
    checker = Checker(matrix, Remote(sources, workspace.cache))
    inspector = Inspector(
        checker, conditions, workspace.progress, fetches_binaries=True, unread=frozenset(unread)
    )
    excluded = frozenset(name for name in unread if " " not in name)
    engine = UvEngine(
        sources.index_url,
        matrix.sdists,
        workspace.cache,
        excluded=excluded,
        constraints=tuple(file.constraints),
    )
    workspace.progress.step(f"Resolving {len(requirements)} requirements for Python {python}")
    pins = PinSet(request, target, matrix, engine, inspector)
    solution, complaints = pins.complete(requirements)
    unchecked += [
        f"{name}: no wheel of it could be read" for name in sorted(inspector.unread - unread)
    ]
    report = solution.report
    report = replace(
        report,
        declared=(*report.declared, *complaints, *_held_back(solution)),
        unchecked=(*unchecked, *report.unchecked),
    )
    if not report.errors or not seconds_for_fix:
        return report
    workspace.progress.step("Looking for the smallest change that passes")
    inspector.deadline, inspector.checks_left = time.monotonic() + seconds_for_fix, 1000
    mender = Mender(pins, requirements, solution, report.errors)
    mender.mend()
    return _with_fix(report, mender)


def _require_sound_archives(requirements: Sequence[Requirement]) -> None:
    """uv unpacks a wheel that is named by its path."""
    for requirement in requirements:
        if requirement.url and requirement.url.startswith("file:"):
            path = Path(url2pathname(urlsplit(requirement.url).path))
            try:
                require_no_bomb(LocalFile(path))
            except DamagedError as error:
                message, fix = f"cannot read {path}: {error}", "Fetch or build it again."
                raise BrokenError.because(
                    "package-damaged", message, fix, packages=[name_of(requirement)]
                ) from error


def _python_for(requirements: Sequence[Requirement], matrix: Matrix) -> Release:
    pins = {pinned_version(r) for r in requirements if name_of(r) == "torch"}
    build = next((build for build in matrix.builds if build.version in pins), None)
    return build.nearest_python(matrix.defaults.python) if build else matrix.defaults.python


def _held_back(solution: Solution) -> Iterator[Finding]:
    """The verdict holds for these versions, and an installer would choose others."""
    for name, detour in {name_of(detour.bound): detour for detour in solution.detours}.items():
        if version := solution.stack.versions.get(name):
            yield finding(
                "package-held-back",
                f"{name} {version} was chosen to avoid this: {detour.fault.message}",
                severity="warning",
                fix=f"Add {detour.bound} to the requirements.",
                packages=[name],
            )


def _with_fix(report: Report, mender: Mender) -> Report:
    if mender.best is None:
        why = "the time for it ran out (--fix-time)" if mender.is_cut_short else "none was found"
        return replace(
            report, unchecked=(*report.unchecked, f"a change of pins that passes: {why}")
        )
    old = mender.broken.stack.versions
    steps = [
        f"{name}=={new} in place of {old[name]}" if name in old else f"{name}=={new} as well"
        for name, new in mender.best.items()
    ]
    fix = f"Use {' and '.join(steps)}; the set then passes this check."

    def fixed(findings: Sequence[Finding]) -> tuple[Finding, ...]:
        return tuple(replace(f, fix=fix) if f.severity == "error" else f for f in findings)

    return replace(report, measured=fixed(report.measured), declared=fixed(report.declared))
