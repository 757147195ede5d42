"""What a lock says of the compiling that its build will do."""

from __future__ import annotations

from collections.abc import Iterator

from envsmith.findings import Finding, finding
from envsmith.model.lock import Compilation, Lock, Toolkit
from envsmith.util.progress import duration

_SECONDS_WORTH_A_WARNING = 1800


def notes_on_compiling(lock: Lock) -> Iterator[Finding]:
    pending = {p.name: w for p in lock.packages if (w := p.compilation) and not w.wheel}
    for name, work in pending.items():
        yield finding(
            "source-build-needed",
            f"`envsmith build` compiles {name} {lock.versions[name]} once: {_estimate(work)}",
            severity="warning" if work.seconds >= _SECONDS_WORTH_A_WARNING else "note",
            fix="Build where there are many cores. --wheelhouse shares the result.",
            packages=[name],
        )
    if lock.toolkit and (lock.kept_toolkit or any(work.uses_cuda for work in pending.values())):
        yield from _about_toolkit(lock.toolkit, lock)


def note_on_deepspeed(lock: Lock) -> Iterator[Finding]:
    """Prebuilding is no default, since it takes minutes and an nvcc, and is not reproducible."""
    if "deepspeed" in lock.versions and not (lock.request.deepspeed_ops or lock.kept_toolkit):
        message = (
            'a DeepSpeed config with an "optimizer" block or offload compiles operators as it '
            "starts, and this lock brings no nvcc for that"
        )
        yield finding("ops-missing", message, severity="note", packages=["deepspeed"])


def _estimate(work: Compilation) -> str:
    names = " and ".join(f"sm_{a.major}{a.minor}" for a in work.architectures)
    return (
        f"{work.files} file{'s' * (work.files != 1)}{f' for {names}' if names else ''}, "
        f"about {duration(work.seconds)} on one core, "
        f"and up to {work.megabytes / 1000:g} GB of memory for each core in use"
    )


def _about_toolkit(toolkit: Toolkit, lock: Lock) -> Iterator[Finding]:
    if toolkit.origin == "system":
        message = (
            f"no allowed source has nvcc {toolkit.release} for this target, so it is not pinned by "
            "hash, and must be in an image or on the host"
        )
        yield finding("toolkit-needed", message, severity="warning", fix=way_to_a_toolkit(lock))
    if toolkit.release != lock.cuda:
        message = f"nvcc {toolkit.release} compiles for a torch of CUDA {lock.cuda}"
        fix = "If the link check of `envsmith build` rejects the result, lock for that CUDA."
        yield finding("cuda-substituted", message, severity="note", fix=fix)


def way_to_a_toolkit(lock: Lock) -> str:
    own = "build dockerfiles/toolchain.Dockerfile; for a virtual environment, set CUDA_HOME."
    if lock.cuda.major == 11:
        return f"For an image, run `envsmith base --toolkit` or {own}"
    return f"Allow the conda-forge source and lock again. Or, for an image, {own}"
