"""The torch builds that fit a request, best first; or the facts that leave none."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.matrix import Matrix, TorchBuild
from envsmith.compat.rules import Stack
from envsmith.findings import Finding, Ignored, finding
from envsmith.model.request import Request, driver_meets, driver_text, name_of
from envsmith.model.target import Release, Target
from envsmith.sources.links import Link, release_in
from envsmith.sources.selection import Sources
from envsmith.util.urls import file_name


@dataclass(frozen=True)
class Candidate:
    """A torch build, and the target that it would be locked for."""

    build: TorchBuild
    target: Target
    # The wheels that were found for it, of projects that would otherwise be compiled.
    prebuilt: Mapping[str, tuple[Link, ...]] = field(default_factory=dict, compare=False)

    @property
    def stack(self) -> Stack:
        """What is known before resolving: torch, and the Triton that it pins."""
        versions = {"torch": self.build.version}
        if self.build.triton:
            versions["triton"] = self.build.triton
        tagged = frozenset(["torch"] if self.build.variant else [])
        return Stack(self.target, self.build.cuda, versions, cuda_tagged=tagged)


@dataclass(frozen=True)
class Demand:
    """Something that the request asks of a torch build."""

    what: str
    # Says what is wrong with a candidate, or nothing.
    objection: Callable[[Candidate], Finding | None]


def find_candidates(
    request: Request, matrix: Matrix, sources: Sources
) -> list[Candidate] | Finding:
    """The ranked candidates, or the objection that ruled out the last of them."""
    every = ranked(request, matrix, (build for build in matrix.builds if build.source in sources))
    if "pypi" not in sources:
        message = "pypi is not an allowed source, and most of every stack comes from there"
        return finding("no-torch-build", message, fix="Add pypi to --source or ENVSMITH_SOURCES.")
    candidates, chain = every, list[str]()
    for demand in demands(request, matrix, every):
        remaining = [candidate for candidate in candidates if demand.objection(candidate) is None]
        if not remaining:
            refusal = demand.objection(candidates[0])
            assert refusal is not None
            if Ignored(request.ignore).covers(refusal.cause, refusal.packages):
                continue
            return replace(refusal, evidence=(*chain, *refusal.evidence))
        if len(remaining) < len(candidates):
            chain.append(f"{demand.what} leaves {_span(remaining, matrix)}")
        candidates = remaining
    return candidates


def ranked(request: Request, matrix: Matrix, builds: Iterable[TorchBuild]) -> list[Candidate]:
    gpus = matrix.gpus.find_all(request.gpus)
    glibc = request.glibc or matrix.defaults.glibc
    candidates = (
        Candidate(build, Target(gpus, pythons_for(build, request, matrix)[0], glibc))
        for build in builds
    )

    def rank(candidate: Candidate) -> tuple[object, ...]:
        build = candidate.build
        is_main = build.variant is None
        tested = tested_rank(candidate, matrix)
        return cuda_rank(candidate, request, matrix), tested, build.version, is_main, build.cuda

    return sorted(candidates, key=rank, reverse=True)


def tested_rank(candidate: Candidate, matrix: Matrix) -> int:
    return max((p.rank for p in matrix.tested_on(candidate.build, candidate.target)), default=0)


def cuda_rank(candidate: Candidate, request: Request, matrix: Matrix) -> tuple[int, ...]:
    """Rank a build by its CUDA, which counts before all else. Higher is better."""
    cuda = candidate.build.cuda
    if request.cuda:
        return cuda
    if implied := request.listing and request.listing.cuda:
        return (*cuda,) if cuda.major == implied.major and cuda <= implied else ()
    return (request.driver is None and cuda.major == matrix.defaults.cuda_major,)


def pythons_for(build: TorchBuild, request: Request, matrix: Matrix) -> list[Release]:
    """List the Pythons that the request allows, the default first and then its neighbours."""
    if request.python:
        return [request.python]
    usual = matrix.defaults.python
    pythons = sorted(build.pythons, key=lambda p: (abs(p.minor - usual.minor), -p.minor))
    return [python for python in pythons if request.allows_python(python)] or pythons[:1]


def named_torch(request: Request, target: Target) -> list[Requirement]:
    """The request's bounds on torch. A wheel's URL counts as its version."""
    constraints = filter(target.admits, request.listing.constraints if request.listing else ())
    named = [r for r in (*request.required_on(target), *constraints) if name_of(r) == "torch"]
    releases = (release_in(file_name(r.url)) if r.url else None for r in named)
    return [
        Requirement(f"torch=={release[1]}") if release else requirement
        for requirement, release in zip(named, releases, strict=True)
    ]


def demands(request: Request, matrix: Matrix, every: Sequence[Candidate]) -> Iterator[Demand]:
    target = every[0].target
    named = named_torch(request, target)
    gpus = " and ".join(map(str, target.gpus))
    yield Demand(" and ".join(map(str, named)), lambda c: _not_named(c, named, every))
    yield Demand(f"CUDA {request.cuda}", lambda c: _wrong_cuda(c, request, matrix, every))
    yield Demand(gpus, lambda c: _no_kernels(c, request, matrix))
    yield Demand(f"what is known to fail on {gpus}", lambda c: _breaks_a_rule(c, matrix))
    yield Demand(f"Triton on {target.machine}", lambda c: _no_triton(c, request))
    python = request.python or (request.listing and request.listing.pythons)
    yield Demand(f"Python {python}", lambda c: _wrong_python(c, request, matrix))
    yield Demand(f"glibc {target.glibc}", lambda c: _glibc_too_old(c, matrix))
    yield Demand("the driver", lambda c: _driver_too_old(c, request, matrix))


def spans(versions: Sequence[Version]) -> str:
    ordered = sorted(set(versions))
    if len(ordered) > 1:
        return f"{ordered[0]} to {ordered[-1]}"
    return str(ordered[0]) if ordered else "none"


def _span(candidates: Sequence[Candidate], matrix: Matrix) -> str:
    releases = spans([candidate.build.version for candidate in candidates])
    cudas = ", ".join(map(str, sorted({candidate.build.cuda for candidate in candidates})))
    return f"torch {releases}, for CUDA {cudas} ({_credit(matrix, *candidates)})"


def _credit(matrix: Matrix, *candidates: Candidate) -> str:
    sources = sorted({candidate.build.source for candidate in candidates})
    return f"source: {'; '.join(matrix.credits[source] for source in sources)}"


def _not_named(
    candidate: Candidate, named: list[Requirement], every: Sequence[Candidate]
) -> Finding | None:
    if all(r.specifier.contains(candidate.build.full_version, prereleases=True) for r in named):
        return None
    versions = [other.build.version for other in every]
    return finding(
        "no-torch-build",
        f"no allowed source has a CUDA build that matches {' and '.join(map(str, named))}",
        packages=["torch"],
        evidence=[f"they have torch {min(versions)} to {max(versions)} (source: the matrix)"],
    )


def _wrong_cuda(
    candidate: Candidate, request: Request, matrix: Matrix, every: Sequence[Candidate]
) -> Finding | None:
    cuda, asked = candidate.build.cuda, request.cuda
    if asked is None or (cuda.major == asked.major and cuda <= asked):
        return None
    if "torch" in request.required_names:
        message = (
            f"{candidate.build} is the only build that fits, and it does not support CUDA {asked}"
        )
    else:
        known = ", ".join(map(str, sorted({other.build.cuda for other in every})))
        message = f"no torch build supports CUDA {asked}; there are builds for {known}"
    fact = (
        f"a build suits its own CUDA, and later ones of that major ({_credit(matrix, candidate)})"
    )
    return finding("no-torch-build", message, packages=["torch"], evidence=[fact])


def _no_kernels(candidate: Candidate, request: Request, matrix: Matrix) -> Finding | None:
    build = candidate.build
    gpu = next((gpu for gpu in candidate.target.gpus if not build.supports(gpu)), None)
    if gpu is None:
        return None
    kernels = " ".join(f"sm_{major}{minor}" for major, minor in build.kernels.get(gpu.machine, ()))
    is_substitute = request.cuda not in (None, build.cuda)
    nearest = f", the nearest build to CUDA {request.cuda}," if is_substitute else ""
    if kernels:
        message = f"{build}{nearest} has no kernels for {gpu}; it has {kernels}"
    else:
        message = f"{build}{nearest} has no CUDA on {gpu.machine}, which hosts the {gpu.name}"
    facts = [
        f"{gpu.name} is sm_{gpu.sm}, on {gpu.machine} (source: {matrix.credits['gpus']})",
        f"none of these builds has kernels that run on it ({_credit(matrix, candidate)})",
    ]
    return finding("gpu-arch-unsupported", message, packages=["torch"], evidence=facts)


def _breaks_a_rule(candidate: Candidate, matrix: Matrix) -> Finding | None:
    stack = candidate.stack
    # Most rules are about other packages, and there are a hundred candidates.
    rules = (r for r in matrix.conflicts if r.when.keys() <= stack.versions.keys())
    broken = next((r for r in rules if r.severity == "error" and r.holds(stack)), None)
    return broken.describe(stack) if broken else None


def _no_triton(candidate: Candidate, request: Request) -> Finding | None:
    build, machine, listing = candidate.build, candidate.target.machine, request.listing
    has_own = any(r.url and name_of(r) == "triton" for r in request.requirements) or (
        listing and listing.index_urls
    )
    if machine not in build.lacks_triton_on or has_own:
        return None
    message = f"{build} requires Triton {build.triton}, of which PyPI has no wheel for {machine}"
    hint = "a wheel from elsewhere will do: --with 'triton @ URL'"
    return finding("no-torch-build", message, packages=["torch"], evidence=[hint])


def _wrong_python(candidate: Candidate, request: Request, matrix: Matrix) -> Finding | None:
    build, python = candidate.build, candidate.target.python
    if python in build.pythons and (request.python or request.allows_python(python)):
        return None
    asked = request.python or (request.listing and request.listing.pythons)
    message = f"{build} has wheels for Python {build.oldest_python} to {build.newest_python}"
    evidence = [_credit(matrix, candidate)]
    return finding(
        "no-torch-build", f"{message}, not {asked}", packages=["torch"], evidence=evidence
    )


def _glibc_too_old(candidate: Candidate, matrix: Matrix) -> Finding | None:
    build, glibc = candidate.build, candidate.target.glibc
    if glibc >= build.glibc:
        return None
    message = f"{build} needs glibc {build.glibc}, and the target has {glibc}"
    evidence = [_credit(matrix, candidate)]
    return finding("glibc-too-old", message, packages=["torch"], evidence=evidence)


def _driver_too_old(candidate: Candidate, request: Request, matrix: Matrix) -> Finding | None:
    driver = request.driver
    if driver is None:
        return None
    unmet = [n for n in matrix.driver_needs(candidate.stack) if not driver_meets(driver, n.driver)]
    if not unmet:
        return None
    gpus = " and ".join(gpu.name for gpu in candidate.target.gpus)
    needed = max(need.driver for need in unmet)
    message = (
        f"{candidate.build} on {gpus} needs driver {driver_text(needed)}, "
        f"and the target has {driver_text(driver)}"
    )
    facts = (f"driver {driver_text(n.driver)}: {n.reason} (source: {n.source})" for n in unmet)
    return finding("driver-too-old", message, packages=["torch"], evidence=facts)
