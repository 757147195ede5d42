"""The driver that a target probably has, where --driver does not say."""

from __future__ import annotations

from dataclasses import dataclass, replace

from packaging.version import Version

from envsmith.compat.matrix import DriverNeed, Matrix
from envsmith.compat.rules import Stack
from envsmith.findings import Finding, finding
from envsmith.model.request import Request, driver_meets, driver_text
from envsmith.model.target import Gpu, Release, Target


@dataclass(frozen=True)
class LikelyDriver:
    version: Version
    # Those of the target's GPUs that it drives.
    gpus: tuple[Gpu, ...]
    # The CUDA that it came with. None if it is this machine's.
    cuda: Release | None = None

    @classmethod
    def of_cuda(cls, request: Request, matrix: Matrix) -> LikelyDriver | None:
        """People take --cuda from nvidia-smi, which prints the CUDA that the driver came with."""
        asked, table = request.cuda, matrix.driver_released_with
        known = max((cuda for cuda in table if asked and cuda <= asked), default=None)
        if request.driver or asked is None or known is None:
            return None
        gpus = matrix.gpus.find_all(request.gpus)
        bare = Stack(Target(gpus, matrix.defaults.python, matrix.defaults.glibc), asked, {})
        # No machine has a driver that does not know its GPU.
        return cls(max(table[known], matrix.min_driver(bare)), gpus, asked)

    @property
    def is_here(self) -> bool:
        return self.cuda is None

    def unmet_need(
        self, stack: Stack, matrix: Matrix, floor: Version | None = None
    ) -> DriverNeed | None:
        """The highest. A lock's `floor` also counts the PTX in its files."""
        needs = matrix.driver_needs(replace(stack, target=replace(stack.target, gpus=self.gpus)))
        if floor and floor > matrix.min_driver(stack):
            needs.append(DriverNeed(floor, "it compiles a library's PTX", "wheel contents"))
        highest = max(needs, key=lambda need: need.driver)
        return None if driver_meets(self.version, highest.driver) else highest

    def warning(self, subject: str, need: DriverNeed) -> Finding:
        version = driver_text(self.version)
        if self.is_here:
            has = f"this machine has {version}"
            fix = f"To train here, upgrade the driver or lock with --driver {version}."
        else:
            has = f"a machine whose nvidia-smi says CUDA {self.cuda} may have {version}"
            fix = f"Pass --driver with the target's version, such as --driver {self.version.major}."
        return finding(
            "driver-too-old",
            f"{subject} needs driver {driver_text(need.driver)} ({need.reason}), and {has}",
            severity="warning",
            fix=fix,
            packages=["torch"],
            evidence=[f"source: {need.source}"],
        )
