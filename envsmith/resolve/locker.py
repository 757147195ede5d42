"""From a request to a lock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from envsmith.check.checker import Checker
from envsmith.check.site import Conditions
from envsmith.check.system import System
from envsmith.errors import BrokenError, UsageError
from envsmith.findings import Finding, by_importance
from envsmith.lockfile import BasePin, Lock, LockedPackage, SourceBuild
from envsmith.matrix.model import Matrix
from envsmith.progress import Progress
from envsmith.request import Request, name_of
from envsmith.resolve.candidates import Candidate, find_candidates
from envsmith.resolve.choice import Chooser
from envsmith.resolve.inspection import Inspector
from envsmith.resolve.nearest import with_nearest_target
from envsmith.resolve.notes import ceilings, found_ceilings, notes_on, notes_on_checks
from envsmith.resolve.uv_engine import Unsolvable, UvEngine
from envsmith.sources.cache import Cache
from envsmith.sources.index_client import require_an_answer
from envsmith.sources.ranged import Remote
from envsmith.sources.selection import Sources
from envsmith.target import Target


def resolve_lock(
    request: Request,
    matrix: Matrix,
    sources: Sources,
    cache: Cache,
    progress: Progress,
    keep: Lock | None = None,
    other_flags: Sequence[str] = (),
    system: System | None = None,
) -> Lock:
    """Lock the packages, keeping the pins of `keep` that still fit. The base is left unpinned.

    `other_flags` are repeated in any command that a refusal suggests. `system` is the base's.
    """
    _require_consistent(request, matrix)
    candidates = find_candidates(request, matrix, sources)
    if isinstance(candidates, Finding):
        raise BrokenError(with_nearest_target(candidates, request, matrix, sources, other_flags))
    kept = keep and _candidate_of(keep, request, candidates)
    candidates.sort(key=lambda candidate: candidate is not kept)
    require_an_answer(sources.index_url)
    engine = UvEngine(
        sources.index_url, matrix.sdists, cache, keep.packages if keep and kept else ()
    )

    conditions = Conditions(candidates[0].target, matrix.requested_by(request), request.driver)
    inspector = Inspector(Checker(matrix, Remote(sources, cache)), conditions, progress, system)
    chooser = Chooser(request, matrix, engine, inspector, progress)
    choice = chooser.choose(candidates)
    stack, report = choice.solution.stack, choice.solution.report
    assert stack.cuda
    notes = [
        *notes_on(choice, request, matrix, sources.index_url),
        *notes_on_checks(choice.solution, chooser.rejections),
    ]
    return Lock(
        request=request,
        target=stack.target,
        packages=tuple(
            _with_build_recipe(package, stack.target, matrix, engine)
            for package in choice.solution.packages
        ),
        cuda=stack.cuda,
        min_driver=max(matrix.min_driver(stack), report.ptx_driver or Version("0")),
        base=BasePin(request.base or f"python:{stack.target.python}-bookworm"),
        left_out=choice.left_out,
        bounds=ceilings(stack, matrix) | found_ceilings(choice.solution),
        notes=tuple(by_importance(notes)),
    )


def _candidate_of(lock: Lock, request: Request, candidates: list[Candidate]) -> Candidate | None:
    """The lock's torch, if it still serves and nothing that led to it has been changed."""

    def choice_of_torch(of: Request) -> object:
        return of.cuda, [r for r in of.required if name_of(r) == "torch"]

    if choice_of_torch(lock.request) != choice_of_torch(request):
        return None
    if set(lock.target.gpus) != set(candidates[0].target.gpus):
        return None
    return next((c for c in candidates if c.build.version == lock.versions["torch"]), None)


def _require_consistent(request: Request, matrix: Matrix) -> None:
    for requirement in request.required:
        sdist = matrix.sdists.get(name_of(requirement))
        if (
            sdist
            and not sdist.last_resort
            and (requirement.specifier & sdist.described).is_unsatisfiable()
        ):
            raise BrokenError.because(
                "source-build-needed",
                f"{requirement} comes only as source, which the matrix does not describe",
                f"Name a release in the range {sdist.described}.",
                packages=[sdist.name],
            )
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
    recipe = SourceBuild(tools.packages, sdist.build_environment, sdist.compiles)
    return replace(package, source_build=recipe)
