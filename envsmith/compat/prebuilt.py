"""Wheels that are compiled for one torch and one CUDA, and that the main index lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.version import Version

from envsmith.model.target import Release, Target
from envsmith.util.yaml_nodes import Node

PREBUILT_SOURCES = ("github", "astral")
_LABEL = re.compile(
    r"cu\.?(?P<major>\d\d)\.?(?P<minor>\d?)\.?torch\.?(?P<torch>\d+\.\d+)(\.\d+)?"
    r"(\.?cxx11abi(?P<abi>true|false))?"
)


@dataclass(frozen=True)
class Label:
    """What a wheel's local version claims: cu12torch2.6cxx11abiTRUE, or cu.12.8.torch.2.9."""

    torch: Release
    cuda_major: int
    cuda_minor: int | None
    has_cxx11_abi: bool | None = None

    @classmethod
    def of(cls, version: Version) -> Label | None:
        match = _LABEL.fullmatch(version.local or "")
        if match is None:
            return None
        minor = int(match["minor"]) if match["minor"] else None
        abi = match["abi"] == "true" if match["abi"] else None
        return cls(Release.parse(match["torch"]), int(match["major"]), minor, abi)

    def suits(self, torch: Version, cuda: Release) -> bool:
        return self.torch == torch.release[:2] and self.cuda_major == cuda.major


@dataclass(frozen=True)
class PlannedWheels:
    releases: tuple[Version, ...]
    torches: tuple[Release, ...]
    cuda_tags: tuple[str, ...]
    pythons: tuple[Release, ...]
    machines: tuple[str, ...]


@dataclass(frozen=True)
class Prebuilt:
    name: str
    repository: str
    plans: Mapping[str, tuple[PlannedWheels, ...]]

    @classmethod
    def parse(cls, name: str, node: Node) -> Prebuilt:
        fields = node.fields(["repository"], PREBUILT_SOURCES)
        plans = {source: tuple(_plans(fields[source])) for source in fields.keys() - {"repository"}}
        return cls(name, fields["repository"].parse(_repository), plans)

    def planned(
        self, source: str, torch: Version, cuda: Release, target: Target
    ) -> Iterator[tuple[Version, str]]:
        """Each release that the source meant to build for this stack, with its CUDA tag."""
        # Astral has an index for each CUDA. On GitHub, one wheel serves a whole major.
        prefix = f"{cuda.major}{cuda.minor if source == 'astral' else ''}"
        for plan in self.plans.get(source, ()):
            has_python = min(plan.pythons) <= target.python <= max(plan.pythons)
            if has_python and target.machine in plan.machines and torch.release[:2] in plan.torches:
                tags = [tag for tag in plan.cuda_tags if tag.startswith(prefix)]
                yield from ((release, tag) for release in plan.releases for tag in tags)

    def planned_releases(
        self, source: str, torch: Version, cuda: Release, target: Target
    ) -> set[Version]:
        return {release for release, _ in self.planned(source, torch, cuda, target)}


def _repository(text: str) -> str:
    if not re.fullmatch(r"[\w-]+/[\w.-]+", text):
        raise ValueError("write the GitHub repository as OWNER/NAME")
    return text


def _plans(node: Node) -> Iterator[PlannedWheels]:
    for row in node.items():
        fields = row.fields(["releases", "for"])
        releases = tuple(item.parse(Version) for item in fields["releases"].items())
        for entry in fields["for"].items():
            cell = entry.fields(["torch", "cuda", "python"], ["machine"])
            machines = cell["machine"].texts() if "machine" in cell else ("x86_64",)
            torches, pythons = (
                tuple(item.parse(Release.parse) for item in cell[key].items())
                for key in ("torch", "python")
            )
            yield PlannedWheels(releases, torches, cell["cuda"].texts(), pythons, machines)
