"""The torch builds that could serve a request, best first; or the reason why none can."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from packaging.version import Version

from envsmith.findings import Finding, finding
from envsmith.matrix.model import Matrix, TorchBuild
from envsmith.matrix.rules import Stack
from envsmith.request import Request, driver_meets, driver_text, name_of
from envsmith.sources.selection import Sources
from envsmith.target import Target


@dataclass(frozen=True)
class Candidate:
    build: TorchBuild
    target: Target

    @property
    def stack(self) -> Stack:
        """What is known before resolving: torch, and the Triton that it pins."""
        versions = {"torch": self.build.version}
        if self.build.triton:
            versions["triton"] = self.build.triton
        return Stack(self.target, self.build.cuda, versions)


# Says what is wrong with a candidate, or nothing.
Objection = Callable[[Candidate], Finding | None]


def find_candidates(
    request: Request, matrix: Matrix, sources: Sources
) -> list[Candidate] | Finding:
    """The ranked candidates, or the objection that ruled out the last of them."""
    gpus = matrix.gpus.find_all(request.gpus)
    glibc = request.glibc or matrix.defaults.glibc
    usual = matrix.defaults.python
    candidates = [
        Candidate(build, Target(gpus, request.python or build.nearest_python(usual), glibc))
        for build in matrix.builds
        if build.source in sources
    ]
    if not candidates:
        message = "none of the allowed sources has a torch build that envsmith can lock"
        return finding("no-torch-build", message, fix="Add pypi to --source or ENVSMITH_SOURCES.")
    candidates.sort(key=lambda c: (cuda_rank(c, request, matrix), c.build.version), reverse=True)
    for objection in _objections(request, matrix, candidates):
        remaining = [candidate for candidate in candidates if objection(candidate) is None]
        if not remaining:
            refusal = objection(candidates[0])
            assert refusal is not None
            return refusal
        candidates = remaining
    return candidates


def cuda_rank(candidate: Candidate, request: Request, matrix: Matrix) -> tuple[int, ...]:
    """Higher is better. It counts for more than anything else about a candidate."""
    cuda = candidate.build.cuda
    if request.cuda:
        return cuda
    return (request.driver is None and cuda.major == matrix.defaults.cuda_major,)


def _objections(request: Request, matrix: Matrix, every: list[Candidate]) -> Iterator[Objection]:
    yield lambda candidate: _not_the_version_named(candidate, request, every)
    yield lambda candidate: _wrong_cuda(candidate, request, every)
    yield lambda candidate: _no_kernels(candidate, request)
    yield lambda candidate: _breaks_a_rule(candidate, matrix)
    yield _wrong_python
    yield _glibc_too_old
    yield lambda candidate: _driver_too_old(candidate.stack, request, matrix)


def _not_the_version_named(
    candidate: Candidate, request: Request, every: list[Candidate]
) -> Finding | None:
    named = [r for r in request.required_on(candidate.target) if name_of(r) == "torch"]
    if all(requirement.specifier.contains(candidate.build.version) for requirement in named):
        return None
    versions: list[Version] = [other.build.version for other in every]
    return finding(
        "no-torch-build",
        f"no torch build in the matrix matches {' and '.join(map(str, named))}",
        fix=f"Name a release from {min(versions)} to {max(versions)}, with no +cu suffix.",
        packages=["torch"],
    )


def _wrong_cuda(candidate: Candidate, request: Request, every: list[Candidate]) -> Finding | None:
    cuda, asked = candidate.build.cuda, request.cuda
    if asked is None or (cuda.major == asked.major and cuda <= asked):
        return None
    if "torch" in request.required_names:
        message = f"{candidate.build} is the build on offer, and it does not serve CUDA {asked}"
    else:
        offered = ", ".join(map(str, sorted({other.build.cuda for other in every})))
        message = f"no torch build serves CUDA {asked}; there are builds for {offered}"
    return finding("no-torch-build", message, packages=["torch"])


def _no_kernels(candidate: Candidate, request: Request) -> Finding | None:
    build = candidate.build
    gpu = next((gpu for gpu in candidate.target.gpus if not build.serves(gpu)), None)
    if gpu is None:
        return None
    kernels = [f"sm_{major}{minor}" for major, minor in build.kernels.get(gpu.machine, ())]
    nearest = f", the nearest build to CUDA {request.cuda}," if request.cuda else ""
    nearest = "" if request.cuda == build.cuda else nearest
    if kernels:
        message = f"{build}{nearest} has no kernels for {gpu}; it has {' '.join(kernels)}"
    else:
        message = f"{build}{nearest} has no CUDA on {gpu.machine}, which hosts the {gpu.name}"
    return finding("gpu-arch-unsupported", message, packages=["torch"], evidence=kernels)


def _breaks_a_rule(candidate: Candidate, matrix: Matrix) -> Finding | None:
    errors = [rule for rule in matrix.conflicts_in(candidate.stack) if rule.severity == "error"]
    return errors[0].describe(candidate.stack) if errors else None


def _wrong_python(candidate: Candidate) -> Finding | None:
    build, python = candidate.build, candidate.target.python
    if build.oldest_python <= python <= build.newest_python:
        return None
    message = f"{build} has wheels for Python {build.oldest_python} to {build.newest_python}"
    return finding("no-torch-build", f"{message}, not {python}", packages=["torch"])


def _glibc_too_old(candidate: Candidate) -> Finding | None:
    build, glibc = candidate.build, candidate.target.glibc
    if glibc >= build.glibc:
        return None
    message = f"{build} needs glibc {build.glibc}, and the target has {glibc}"
    return finding("glibc-too-old", message, packages=["torch"])


def _driver_too_old(stack: Stack, request: Request, matrix: Matrix) -> Finding | None:
    floor = matrix.min_driver(stack)
    if request.driver is None or driver_meets(request.driver, floor):
        return None
    gpus = " and ".join(gpu.name for gpu in stack.target.gpus)
    message = (
        f"torch {stack.versions['torch']} (CUDA {stack.cuda}) on {gpus} needs driver "
        f"{driver_text(floor)}, and the target has {driver_text(request.driver)}"
    )
    return finding("driver-too-old", message, packages=["torch"])
