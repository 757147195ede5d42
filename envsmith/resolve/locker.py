"""From a request to a lock."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from envsmith.errors import BrokenError, UsageError
from envsmith.findings import Finding, by_importance, finding
from envsmith.lockfile import BasePin, Lock, LockedPackage, SourceBuild
from envsmith.matrix.model import Matrix
from envsmith.matrix.rules import Stack
from envsmith.progress import Progress
from envsmith.request import Request
from envsmith.resolve.candidates import driver_too_old, find_candidates
from envsmith.resolve.choice import Chooser
from envsmith.resolve.nearest import with_nearest_target
from envsmith.resolve.uv_engine import Unsolvable, UvEngine
from envsmith.sources.cache import Cache
from envsmith.sources.selection import Sources
from envsmith.target import Target


def resolve_lock(
    request: Request,
    matrix: Matrix,
    sources: Sources,
    cache: Cache,
    progress: Progress,
    keep: Lock | None = None,
) -> Lock:
    """Lock the packages, keeping the pins of `keep` that still fit. The base is left unpinned."""
    _require_consistent(request)
    candidates = find_candidates(request, matrix, sources)
    if isinstance(candidates, Finding):
        raise BrokenError(with_nearest_target(candidates, request, matrix, sources))
    if keep:
        candidates.sort(key=lambda candidate: candidate.build.version != keep.versions["torch"])
    engine = UvEngine(sources.index_url, matrix.sdists, cache, keep.packages if keep else ())

    choice = Chooser(request, matrix, engine, progress).choose(candidates)
    stack = choice.solution.stack
    if refusal := driver_too_old(stack, request, matrix):
        raise BrokenError(refusal)
    left_out = {name: why for name, why in choice.left_out.items() if name not in stack.versions}
    return Lock(
        request=request,
        target=stack.target,
        packages=tuple(
            _with_build_recipe(package, stack.target, matrix, engine)
            for package in choice.solution.packages
        ),
        cuda=stack.cuda,
        min_driver=matrix.min_driver(stack),
        base=BasePin(request.base or f"python:{stack.target.python}-bookworm"),
        left_out=left_out,
        bounds=_ceilings(stack, matrix),
        notes=tuple(by_importance(_notes(request, matrix, stack, left_out))),
    )


def _require_consistent(request: Request) -> None:
    for name in request.without:
        if name == "torch" or name in request.required_names:
            message = f"{name} is both required and left out"
            raise UsageError.because("bad-input", message, f"Drop --without {name}.")


def _with_build_recipe(
    package: LockedPackage, target: Target, matrix: Matrix, engine: UvEngine
) -> LockedPackage:
    if package.artifact.is_wheel:
        return package
    sdist = matrix.sdists[package.name]
    kept = next((p.source_build for p in engine.preferred if p.name == package.name), None)
    tool_engine = replace(engine, preferred=kept.requires if kept else ())
    tools = tool_engine.resolve(target, sdist.build_requires)
    if isinstance(tools, Unsolvable):
        raise BrokenError.because(
            "requirement-conflict",
            f"the tools that build {package.name} cannot be resolved",
            evidence=tools.explanation.splitlines(),
        )
    recipe = SourceBuild(tuple(tools), sdist.build_environment, sdist.compiles)
    return replace(package, source_build=recipe)


def _ceilings(stack: Stack, matrix: Matrix) -> dict[str, str]:
    """For each package that a rule keeps from rising, the lowest such bound and its reason."""
    lowest: dict[str, tuple[Version, str, str]] = {}
    for conflict in matrix.conflicts:
        name = conflict.condition.deciding_package(stack)
        is_chosen_with_torch = name in ("torch", "triton")
        if name is None or is_chosen_with_torch or conflict.severity == "note":
            continue
        for escape in conflict.escapes_of(name):
            (clause,) = escape.specifier
            version = stack.versions.get(name)
            if version and clause.operator.startswith("<") and version in clause:
                ceiling = (Version(clause.version), str(escape), conflict.reason)
                lowest[name] = min(lowest.get(name, ceiling), ceiling, key=lambda c: c[0])
    return {bound: reason for _, (_, bound, reason) in sorted(lowest.items())}


def _notes(
    request: Request, matrix: Matrix, stack: Stack, left_out: dict[str, str]
) -> Iterator[Finding]:
    if request.cuda and request.cuda != stack.cuda:
        tag = f"cu{stack.cuda.major}{stack.cuda.minor}"
        message = (
            f"CUDA {request.cuda} was asked for, but PyPI has no such torch for this request; "
            f"torch {stack.versions['torch']} is the CUDA {stack.cuda} build ({tag})"
        )
        yield finding("cuda-substituted", message, severity="warning", packages=["torch"])
    for name, reason in left_out.items():
        if name not in request.without:
            message = f"{name} is left out: {reason}"
            yield finding("package-left-out", message, severity="note", packages=[name])
    for name in request.without:
        if name in stack.versions:
            message = f"{name} is locked despite --without, because another package requires it"
            fix = "Leave out the package that requires it."
            yield finding(
                "requirement-conflict", message, severity="warning", fix=fix, packages=[name]
            )
    for conflict in matrix.conflicts_in(stack):
        escapes = " or ".join(map(str, conflict.escapes()))
        fix = f"If that matters to you, allow {escapes}." if escapes else "Nothing; do without it."
        yield conflict.describe(stack, fix)
    for name in sorted(stack.from_source):
        if matrix.sdists[name].compiles:
            message = f"{name} is locked as CUDA source code, which `envsmith build` cannot compile"
            fix = f"Build the lock without {name}, and compile it there with a CUDA toolkit."
            yield finding(
                "source-build-needed", message, severity="warning", fix=fix, packages=[name]
            )
