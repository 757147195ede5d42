"""Stacks that were built and passed the smoke test."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from packaging.version import Version

from envsmith.model.target import Release

_LEVELS = ("cpu", "gpu")


@dataclass(frozen=True)
class TestedStack:
    """A stack in matrices/proved.yaml, which passed the smoke test."""

    python: Release
    machine: str
    cuda: Release
    level: Literal["cpu", "gpu"]
    date: str
    # Kept as text, since a command needs the versions of one stack at most.
    pins: str
    # The GPUs that its smoke test simulated.
    simulated: tuple[str, ...] = ()
    # The trainer that it was locked for. Only a request that names it starts from these pins.
    trainer: str | None = None

    @property
    def rank(self) -> int:
        """Rank a GPU test above a CPU test, and both above 0, which stands for untested."""
        return _LEVELS.index(self.level) + 1

    @cached_property
    def torch(self) -> Version:
        return Version(f" {self.pins}".partition(" torch==")[2].split()[0])

    @cached_property
    def versions(self) -> dict[str, Version]:
        pins = (pin.split("==") for pin in self.pins.split())
        return {name: Version(version) for name, version in pins}
