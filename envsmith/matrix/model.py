"""The matrix, as the resolver sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.matrix.gpus import GpuTable
from envsmith.matrix.lore import BinaryLore, ImportLore
from envsmith.matrix.rules import Conflict, DriverFloor, Stack, Undeclared
from envsmith.request import Request, name_of
from envsmith.target import Gpu, Release


@dataclass(frozen=True)
class TorchBuild:
    source: str
    version: Version
    cuda: Release
    oldest_python: Release
    newest_python: Release
    glibc: Release
    triton: Version | None
    kernels: Mapping[str, tuple[Release, ...]]

    def serves(self, gpu: Gpu) -> bool:
        """Code for capability X.y runs on X.z when z >= y."""
        return any(
            built.major == gpu.capability.major and built <= gpu.capability
            for built in self.kernels.get(gpu.machine, ())
        )

    def nearest_python(self, wanted: Release) -> Release:
        return min(max(wanted, self.oldest_python), self.newest_python)

    def __str__(self) -> str:
        return f"torch {self.version} (CUDA {self.cuda})"


@dataclass(frozen=True)
class Sdist:
    name: str
    releases: tuple[Version, ...]
    requires: Mapping[SpecifierSet, tuple[str, ...]]
    build_requires: tuple[str, ...]
    build_environment: Mapping[str, str]
    compiles: bool
    last_resort: bool

    @property
    def described(self) -> SpecifierSet:
        return SpecifierSet(f">={min(self.releases)},<={max(self.releases)}")

    def requirements_of(self, release: Version) -> list[str]:
        return [
            name for range_, names in self.requires.items() if release in range_ for name in names
        ]


@dataclass(frozen=True)
class Defaults:
    python: Release
    cuda_major: int
    glibc: Release
    wanted: tuple[Requirement, ...]
    tools: tuple[str, ...]


@dataclass(frozen=True)
class Matrix:
    defaults: Defaults
    gpus: GpuTable
    builds: tuple[TorchBuild, ...]
    sdists: Mapping[str, Sdist]
    oldest_driver: Mapping[int, Version]
    driver_released_with: Mapping[Release, Version]
    conflicts: tuple[Conflict, ...]
    undeclared: tuple[Undeclared, ...]
    driver_floors: tuple[DriverFloor, ...]
    binaries: BinaryLore
    imports: ImportLore

    def min_driver(self, stack: Stack) -> Version:
        """The oldest driver that runs the CUDA build, knows the GPUs and suits the packages."""
        known = self.oldest_driver
        major = stack.cuda.major if stack.cuda else min(known)
        floors = [known[min(max(major, min(known)), max(known))]]
        for gpu in stack.target.gpus:
            if first_cuda := self.gpus.capabilities[gpu.capability]:
                floors.append(self.driver_released_with[first_cuda])
        floors += [rule.driver for rule in self.driver_floors if rule.condition.holds(stack)]
        return max(floors)

    def cuda_of(self, torch: Version | None) -> Release | None:
        return next((build.cuda for build in self.builds if build.version == torch), None)

    def requested_by(self, request: Request) -> set[str]:
        """The packages that a job in this request's environment may import."""
        return {"torch", *map(name_of, self.defaults.wanted), *request.required_names}

    def conflicts_in(self, stack: Stack) -> list[Conflict]:
        return [conflict for conflict in self.conflicts if conflict.condition.holds(stack)]
