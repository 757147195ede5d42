"""Where each CUDA toolkit comes from, and what compiling with it takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from envsmith.model.target import Release
from envsmith.util.yaml_convert import Key, Read, convert
from envsmith.util.yaml_nodes import Node

# For each CPU architecture, the compiler flags that are replaced by others.
FlagReplacements = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Cost:
    """What it takes to compile a package on one core, for one GPU architecture."""

    files: int
    seconds: int
    # The most memory that one file takes.
    megabytes: int


@dataclass(frozen=True)
class CondaFile:
    """One package of a toolkit on conda-forge, by its path below the channel's URL."""

    path: str
    size: int
    sha256: str


def _read_files(node: Node) -> tuple[CondaFile, ...]:
    rows = convert(node, dict[str, tuple[str, ...]])
    return tuple(CondaFile(path, int(size), sha256) for path, (size, sha256) in rows.items())


_CondaFiles = Annotated[tuple[CondaFile, ...], Read(_read_files)]


@dataclass(frozen=True)
class ToolkitSource:
    """A toolkit release, and where it comes from: pypi, conda-forge or system."""

    release: Release
    origin: str


@dataclass(frozen=True)
class Toolkits:
    """The contents of matrices/toolkits.yaml."""

    source: str
    newest_gcc_from: Annotated[Mapping[Release, int], Key("newest-gcc")]
    # For each CUDA major that the main index has, the requirement that brings its toolkit.
    pypi: Mapping[int, str]
    conda: Annotated[Mapping[str, Mapping[Release, _CondaFiles]], Key("conda-forge")]
    # For each CUDA major, the toolkit that the recipe in dockerfiles/ installs.
    system: Mapping[int, Release]
    portable_flags: FlagReplacements
    cpp_file: Cost
    cuda_file: Cost

    def newest_gcc(self, toolkit: Release) -> int:
        known = self.newest_gcc_from
        return known[max((first for first in known if first <= toolkit), default=min(known))]

    def choose(self, cuda: Release, machine: str, gcc: int, *, has_conda: bool) -> ToolkitSource:
        """Choose torch's CUDA if its toolkit exists and supports this gcc, else a later minor."""
        if cuda.major in self.pypi:
            return ToolkitSource(cuda, "pypi")
        available = self.conda.get(machine, {}) if has_conda else {}
        later = sorted(r for r in available if r.major == cuda.major and r >= cuda)
        if suitable := [release for release in later if gcc <= self.newest_gcc(release)] or later:
            return ToolkitSource(suitable[0], "conda-forge")
        return ToolkitSource(max(cuda, self.system.get(cuda.major, cuda)), "system")
