"""Pin the CUDA toolkit, and choose the architectures to compile for."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.matrix import Matrix
from envsmith.compat.toolkits import ToolkitSource
from envsmith.model.lock import Artifact, LockedPackage, Toolkit
from envsmith.model.target import Gpu, Release, Target
from envsmith.secrets.redaction import redact
from envsmith.sources.selection import Sources


@dataclass(frozen=True)
class ToolkitChooser:
    """It finds the nvcc for a CUDA release, and pins its files."""

    matrix: Matrix
    sources: Sources
    # The base's.
    gcc: int
    # The existing lock's.
    kept: Toolkit | None = None

    def choose(self, cuda: Release, machine: str) -> ToolkitSource:
        # A pin is kept even if its source is not allowed today.
        has_conda = "conda-forge" in self.sources or bool(
            self.kept and self.kept.origin == "conda-forge"
        )
        return self.matrix.toolkits.choose(cuda, machine, self.gcc, has_conda=has_conda)

    def pin(
        self,
        cuda: Release,
        target: Target,
        resolve: Callable[[Requirement], tuple[LockedPackage, ...]],
    ) -> Toolkit:
        choice, known = self.choose(cuda, target.machine), self.matrix.toolkits
        if self.kept and ToolkitSource(self.kept.release, self.kept.origin) == choice:
            return self.kept
        files: list[Artifact] = []
        if choice.origin == "pypi":
            parts = resolve(Requirement(f"{known.pypi[cuda.major]}=={choice.release}.*"))
            files = [part.artifact for part in parts]
        elif choice.origin == "conda-forge":
            channel = redact(self.sources.address("conda-forge"))
            files = [
                Artifact(
                    posixpath.basename(f.path),
                    f"{channel}/{f.path}",
                    f.sha256,
                    f.size,
                    choice.origin,
                )
                for f in known.conda[target.machine][choice.release]
            ]
        return Toolkit(choice.release, choice.origin, tuple(files))


def architectures(
    target: Target, versions: Mapping[str, Version], cuda: Release, matrix: Matrix
) -> tuple[Release, ...]:
    """Each GPU's own. For one that is newer than torch's CUDA, the one that torch runs on it."""
    build = matrix.build_of(versions["torch"])
    known = build.kernels.get(target.machine, ()) if build else ()

    def of(gpu: Gpu) -> Release:
        first_cuda = matrix.gpus.capabilities[gpu.capability]
        if first_cuda is None or first_cuda <= cuda:
            return gpu.capability
        older = (k for k in known if k.major == gpu.capability.major and k <= gpu.capability)
        return max(older, default=Release(gpu.capability.major, 0))

    return tuple(sorted(set(map(of, target.gpus))))
