"""`envsmith check -r`: complete the user's requirements, judge them, and look for a fix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from envsmith.analysis.package_set import UNNAMED_SOURCE, Conditions, is_placeholder
from envsmith.analysis.usage import for_request
from envsmith.check.command import CheckOptions, ignored_by
from envsmith.check.fix_search import FixSearch
from envsmith.check.pins import PinSolver
from envsmith.check.result import CheckResult, Subject
from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.errors import BrokenError, UnfinishedError, UsageError
from envsmith.findings import Finding, finding
from envsmith.model.lockfile import sound_lock_here
from envsmith.model.request import Listing, Request, cuda_in_tag, name_of, pinned_version
from envsmith.model.target import Release, Target
from envsmith.requirements.lines import RequirementLine
from envsmith.resolve.candidates import named_torch, pythons_for
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.from_files import UserListing, read_files, read_listing
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolver
from envsmith.resolve.set_checker import SetChecker
from envsmith.resolve.solver import Solution, Solver


def check_requirements(
    asked: Listing,
    options: CheckOptions,
    context: Context,
    matrix: Matrix | None = None,
) -> CheckResult:
    context = context.about(sound_lock_here(), options.request.matrix)
    matrix = matrix or context.matrix
    # What `lock` was allowed to run here.
    requests = (context.settings.request, *([context.lock.request] if context.lock else ()))
    may_run = {name for request in requests for name in request.run_setup}
    user = read_listing(asked, read_files(asked, context, may_run=may_run), context)
    request = replace(context.request_with(options.request), required=(), without=())
    target = _target(replace(request, listing=user.listing), matrix)
    request = replace(request, listing=None)
    context = replace(context, sources=user.sources)
    catalog = Catalog(context.remote, matrix, context.progress)
    catalog.uv_cache.expect_a_search()
    lines = [line for line in user.files.requirements if target.admits(line.requirement)]
    unreadable = {line: why for line in lines if (why := _why_unreadable(line, catalog))}
    requirements = [line.requirement for line in lines if line not in unreadable]
    unchecked = [
        *user.ignored,
        *(f"{entry.place}: {entry.reason}" for entry in user.files.unusable),
        *(f"{line.place}: {why}" for line, why in unreadable.items()),
    ]
    unread = {entry.name or UNNAMED_SOURCE for entry in user.files.unusable}
    unread |= {name_of(line.requirement) for line in unreadable}

    conditions = Conditions(
        target,
        {"torch", *map(name_of, requirements)},
        request.driver,
        options.nvcc,
        knows_glibc=request.glibc is not None,
        code=options.code,
        cuda=request.cuda,
        is_installed_by_pip=True,
        ignored=ignored_by(request),
    )
    conditions = for_request(conditions, replace(request, listing=user.listing))
    solver = Solver(catalog, SetChecker(catalog, conditions, unread=frozenset(unread)))
    overlay = Overlay(catalog, _variant(user, target, matrix), is_like_pip=True)
    excluded = frozenset(name for name in unread if not is_placeholder(name))
    resolver = Resolver(overlay, listing=user.listing).relaxed(excluded=excluded)
    context.progress.step(f"Resolving {len(requirements)} requirements for Python {target.python}")
    pins = PinSolver(solver, request, target)
    try:
        completed = pins.complete(requirements, resolver)
    except BrokenError:
        _require_pytorch_index(catalog)
        raise
    _require_pytorch_index(catalog)
    for name in sorted(completed.resolver.relaxation.excluded - excluded):
        unchecked.append(f"{name}: no wheel of it could be read")
    if not completed.has_dependencies:
        unchecked.append("the dependencies of the listed packages, since they do not resolve")
    for source, error in catalog.state.failed_sources.items():
        unchecked.append(f"wheels on {source}: {error.message}")
    solution = completed.solution
    report = replace(
        solution.report,
        declared=(*solution.report.declared, *completed.complaints, *_held_back(solution)),
        unchecked=(*unchecked, *solution.report.unchecked),
    )
    subject = Subject(
        conditions,
        replace(request, listing=user.listing),
        matrix,
        context,
        pins=completed,
        unread=frozenset(unread | completed.resolver.relaxation.excluded),
    )
    report = CheckResult.of(report, subject)
    if not report.errors or not options.fix_time:
        return report
    context.progress.step("Looking for the smallest change that passes")
    fix = FixSearch(pins, requirements, completed, report.errors).best_within(options.fix_time)
    if not fix.packages:
        return report.with_unchecked(f"a change of pins that passes: {fix.why_none}")
    steps = fix.in_words(solution.stack.versions)
    return report.with_fix(f"Use {steps}; the set then passes this check.{fix.caution}")


def _require_pytorch_index(catalog: Catalog) -> None:
    """Stop if the PyTorch index failed, since pip's torch is then unknown."""
    if error := catalog.state.failed_sources.get("pytorch"):
        raise UnfinishedError(error)


def _why_unreadable(line: RequirementLine, catalog: Catalog) -> str | None:
    url = line.requirement.url
    if url and not catalog.remote.sources.allows(url):
        return "its server is not among the allowed sources"
    if url and ".whl" not in url:
        try:
            catalog.direct(line.requirement)
        except (UnfinishedError, UsageError) as error:
            return str(error)
    return None


def _target(request: Request, matrix: Matrix) -> Target:
    gpus, glibc = matrix.gpus.find_all(request.gpus), request.glibc or matrix.defaults.glibc
    usual = Target(gpus, request.python or matrix.defaults.python, glibc)
    named = named_torch(request, usual)
    builds = [b for b in matrix.builds if all(b.full_version in r.specifier for r in named)]
    pythons = (python for build in builds for python in pythons_for(build, request, matrix))
    allowed = [p for p in pythons if request.python or request.allows_python(p)] or [usual.python]
    return replace(usual, python=min(allowed, key=lambda p: abs(p.minor - usual.python.minor)))


def _variant(user: UserListing, target: Target, matrix: Matrix) -> Release | None:
    """The part of the PyTorch index from which pip would take torch."""
    listing = user.listing
    pins = {name_of(r): pinned_version(r) for r in listing.requirements if target.admits(r)}
    torch = pins.get("torch")
    if torch and torch.local == "cpu":
        message = f"torch {torch} is built without CUDA"
        raise BrokenError.because("cpu-only-torch", message, packages=["torch"])
    local_parts = (pin.local for n in ("torch", *matrix.follow_torch) if (pin := pins.get(n)))
    cuda = next(filter(None, map(cuda_in_tag, local_parts)), None)
    if "pytorch" in user.sources:
        # pip falls back on the main index for a release that this part lacks.
        has_it = any((b.version, b.variant) == (torch, user.variant) for b in matrix.builds)
        return cuda or (user.variant if torch is None or has_it else None)
    if cuda and not listing.index_urls:
        message = (
            "a +cu pin names a build on the PyTorch index, and pytorch is not an allowed source"
        )
        fix = "Add pytorch to --source or ENVSMITH_SOURCES, or check with --env."
        raise UsageError.because("bad-input", message, fix, packages=["torch"])
    return None


def _held_back(solution: Solution) -> Iterator[Finding]:
    """Warn of each package that is held below the release that an installer would choose."""
    for name, detour in {name_of(detour.bound): detour for detour in solution.detours}.items():
        if version := solution.stack.versions.get(name):
            yield finding(
                "package-held-back",
                f"{name} {version} was chosen to avoid this: {detour.avoids.error.message}",
                severity="warning",
                fix=f"Add {detour.bound} to the requirements.",
                packages=[name],
            )
