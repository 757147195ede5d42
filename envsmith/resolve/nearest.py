"""For a request that the matrix rules out, the nearest one that it allows."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envsmith.findings import Finding, catalogue
from envsmith.matrix.model import Matrix
from envsmith.request import Request, driver_text, name_of
from envsmith.resolve.candidates import Candidate, find_candidates
from envsmith.sources.selection import Sources
from envsmith.target import Release


def with_nearest_target(
    refusal: Finding, request: Request, matrix: Matrix, sources: Sources, other_flags: Sequence[str]
) -> Finding:
    """The refusal, with a command that changes as few of the request's values as will do."""
    if refusal.fix != catalogue()[refusal.cause].fix:
        return refusal  # It already has better advice than another target.
    for relaxed in _relaxations(request):
        candidates = find_candidates(relaxed, matrix, sources)
        if isinstance(candidates, list):
            nearest = min(candidates, key=lambda c: _distance(c.build.cuda, request.cuda))
            command = _command(_made_to_fit(request, relaxed, nearest, matrix), other_flags)
            # Only the matrix was asked, and it knows nothing of the user's other requirements.
            verb = "torch allows" if relaxed.required_names - {"torch"} else "works"
            return replace(refusal, fix=f"The nearest target that {verb}: {command}")
    if len(request.gpus) > 1:
        return replace(refusal, fix="No one build serves all of these GPUs; lock each with -o.")
    return replace(refusal, fix="No torch build that envsmith knows serves this GPU.")


def _relaxations(request: Request) -> Iterator[Request]:
    """The request less some of its values: the fewest first, and the host's own facts last."""
    others = tuple(r for r in request.required if name_of(r) != "torch")
    blank = {"cuda": None, "python": None, "required": others, "driver": None, "glibc": None}
    given = [name for name, value in blank.items() if getattr(request, name) != value]
    for count in range(1, len(given) + 1):
        for names in itertools.combinations(given, count):
            yield replace(request, **{name: blank[name] for name in names})  # type: ignore[arg-type]


def _distance(cuda: Release, asked: Release | None) -> int:
    return abs((cuda.major - asked.major) * 100 + cuda.minor - asked.minor) if asked else 0


def _made_to_fit(request: Request, relaxed: Request, found: Candidate, matrix: Matrix) -> Request:
    """Each value that was dropped, replaced by the one that the candidate needs."""
    return replace(
        relaxed,
        cuda=relaxed.cuda or (request.cuda and found.build.cuda),
        python=relaxed.python or (request.python and found.target.python),
        driver=relaxed.driver or (request.driver and matrix.min_driver(found.stack)),
        glibc=relaxed.glibc or (request.glibc and found.build.glibc),
    )


def _command(request: Request, other_flags: Sequence[str]) -> str:
    flags = [("--gpu", gpu) for gpu in request.gpus]
    values = {
        "--cuda": request.cuda,
        "--driver": request.driver and driver_text(request.driver),
        "--python": request.python,
        "--glibc": request.glibc,
    }
    flags += [(flag, str(value)) for flag, value in values.items() if value]
    flags += [("--with", str(requirement)) for requirement in request.required]
    flags += [("--without", name) for name in request.without]
    return shlex.join(["envsmith", "lock", *itertools.chain.from_iterable(flags), *other_flags])
