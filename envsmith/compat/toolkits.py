"""Where each CUDA toolkit comes from, and what compiling with it takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from envsmith.model.target import Release
from envsmith.util.yaml_nodes import Node

# For each machine, the compiler flags that are exchanged for others.
Exchanges = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Cost:
    """Of compiling on one core, for one architecture."""

    files: int
    seconds: int
    # The most that one file takes.
    megabytes: int

    @classmethod
    def parse(cls, node: Node) -> Cost:
        fields = node.fields(["files", "seconds", "megabytes"])
        return cls(**{name: value.parse(int) for name, value in fields.items()})


@dataclass(frozen=True)
class CondaFile:
    # Below the channel's address.
    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class ToolkitSource:
    release: Release
    origin: str


@dataclass(frozen=True)
class Toolkits:
    newest_gcc_from: Mapping[Release, int]
    # For each CUDA major that the main index has, the requirement that brings its toolkit.
    pypi: Mapping[int, str]
    conda: Mapping[str, Mapping[Release, tuple[CondaFile, ...]]]
    # For each CUDA major, the toolkit that the recipe in dockerfiles/ installs.
    system: Mapping[int, Release]
    portable_flags: Exchanges
    cpp_file: Cost
    cuda_file: Cost

    @classmethod
    def parse(cls, document: Node) -> Toolkits:
        keys = ("newest-gcc", "pypi", "system", "portable-flags", "usual-cost", "conda-forge")
        tables = {
            key: node.mapping()
            for key, node in document.fields(["source", *keys]).items()
            if key in keys
        }
        return cls(
            {Release.parse(cuda): gcc.parse(int) for cuda, gcc in tables["newest-gcc"].items()},
            {int(major): name.text() for major, name in tables["pypi"].items()},
            {
                machine: {Release.parse(r): _files(files) for r, files in node.mapping().items()}
                for machine, node in tables["conda-forge"].items()
            },
            {int(major): cuda.parse(Release.parse) for major, cuda in tables["system"].items()},
            parse_exchanges(tables["portable-flags"]),
            Cost.parse(tables["usual-cost"]["cpp"]),
            Cost.parse(tables["usual-cost"]["cuda"]),
        )

    def newest_gcc(self, toolkit: Release) -> int:
        known = self.newest_gcc_from
        return known[max((first for first in known if first <= toolkit), default=min(known))]

    def choose(self, cuda: Release, machine: str, gcc: int, *, has_conda: bool) -> ToolkitSource:
        """torch's own CUDA if there is such a toolkit and it takes this gcc; else a later minor."""
        if cuda.major in self.pypi:
            return ToolkitSource(cuda, "pypi")
        offered = self.conda.get(machine, {}) if has_conda else {}
        later = sorted(r for r in offered if r.major == cuda.major and r >= cuda)
        if suiting := [release for release in later if gcc <= self.newest_gcc(release)] or later:
            return ToolkitSource(suiting[0], "conda-forge")
        return ToolkitSource(max(cuda, self.system.get(cuda.major, cuda)), "system")


def parse_exchanges(by_machine: Mapping[str, Node]) -> Exchanges:
    return {
        machine: {old: new.text() for old, new in node.mapping().items()}
        for machine, node in by_machine.items()
    }


def _files(node: Node) -> tuple[CondaFile, ...]:
    rows = {path: facts.texts() for path, facts in node.mapping().items()}
    return tuple(CondaFile(path, int(size), sha256) for path, (size, sha256) in rows.items())
