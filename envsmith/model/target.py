"""The machine that a lock is made for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, cast

from packaging import tags
from packaging.markers import (
    Environment,
    UndefinedComparison,
    UndefinedEnvironmentName,
    default_environment,
)
from packaging.requirements import Requirement


class Release(NamedTuple):
    """A major.minor number: of CUDA, Python or glibc, or a compute capability."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Release:
        match = re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,3})(\.[0-9]+)?", text)
        if match is None:
            raise ValueError(f"{text!r} is not a version of the form X.Y")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True)
class Gpu:
    """A GPU model, and the CPU architecture of the hosts that have it."""

    name: str
    capability: Release
    machine: str = "x86_64"

    @property
    def sm(self) -> int:
        """The capability as in sm_80."""
        return self.capability.major * 10 + self.capability.minor

    def __str__(self) -> str:
        code = f"sm_{self.sm}"
        return code if self.name == code else f"{self.name} ({code})"


@dataclass(frozen=True)
class Target:
    """The GPUs, Python and glibc that an environment is for."""

    gpus: tuple[Gpu, ...]
    python: Release
    glibc: Release
    # It is set for an installed environment. Otherwise it follows from the GPUs.
    cpu_architecture: str | None = None

    @property
    def machine(self) -> str:
        """The CPU architecture: x86_64 or aarch64."""
        return self.cpu_architecture or (self.gpus[0].machine if self.gpus else "x86_64")

    @property
    def tag_ranks(self) -> Mapping[tags.Tag, int]:
        """The rank of each wheel tag that the target accepts. Higher is better."""
        return _tag_ranks(self)

    def wheel_tags(self) -> list[tags.Tag]:
        """The tags that the target's interpreter accepts, best first."""
        legacy = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
        platforms = []
        for minor in range(self.glibc.minor, 4, -1):
            platforms.append(f"manylinux_2_{minor}_{self.machine}")
            if minor in legacy:
                platforms.append(f"{legacy[minor]}_{self.machine}")
        platforms.append(f"linux_{self.machine}")
        interpreter = f"cp{self.python.major}{self.python.minor}"
        return [
            *tags.cpython_tags(self.python, [interpreter], platforms),
            *tags.compatible_tags(self.python, interpreter, platforms),
        ]

    def admits(self, requirement: Requirement) -> bool:
        """Whether its marker holds here. One that cannot be evaluated does not."""
        if not requirement.marker:
            return True
        try:
            return requirement.marker.evaluate(cast("dict[str, str]", self.marker_environment()))
        except (UndefinedComparison, UndefinedEnvironmentName):
            return False

    def marker_environment(self) -> Environment:
        return {
            **default_environment(),
            "implementation_name": "cpython",
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": f"{self.python}.0",
            "python_version": str(self.python),
            "sys_platform": "linux",
        }


@cache
def _tag_ranks(target: Target) -> dict[tags.Tag, int]:
    return {tag: position for position, tag in enumerate(reversed(target.wheel_tags()))}
