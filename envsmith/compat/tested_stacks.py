"""Stacks that were built and smoked."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from envsmith.model.target import Release
from envsmith.util.yaml_nodes import Node

_LEVELS = ("cpu", "gpu")


@dataclass(frozen=True)
class Proved:
    python: Release
    machine: str
    cuda: Release
    level: str
    date: str
    # Kept as text, since a command needs the versions of one stack at most.
    pins: str
    # The GPUs that its smoke simulated.
    simulated: tuple[str, ...] = ()

    @classmethod
    def parse(cls, node: Node) -> Proved:
        fields = node.fields(["python", "machine", "cuda", "level", "date", "pins"], ["simulated"])
        machine, level, date, pins = (
            fields[key].text() for key in ("machine", "level", "date", "pins")
        )
        if level not in _LEVELS:
            raise fields["level"].error(f"{level!r} is not a level", "Use cpu or gpu.")
        python, cuda = (fields[key].parse(Release.parse) for key in ("python", "cuda"))
        simulated = fields["simulated"].texts() if "simulated" in fields else ()
        return cls(python, machine, cuda, level, date, pins, tuple(simulated))

    @property
    def rank(self) -> int:
        """Above 0, which is no proof."""
        return _LEVELS.index(self.level) + 1

    @cached_property
    def torch(self) -> Version:
        return Version(f" {self.pins}".partition(" torch==")[2].split()[0])

    @cached_property
    def versions(self) -> dict[str, Version]:
        pins = (pin.split("==") for pin in self.pins.split())
        return {name: Version(version) for name, version in pins}
