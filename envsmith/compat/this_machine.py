"""The GPUs and the driver to assume where a request does not name them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from envsmith.compat.matrix import DriverNeed, Matrix
from envsmith.compat.rules import Stack
from envsmith.errors import UsageError
from envsmith.findings import Finding, finding
from envsmith.model.host import HostGpu, host_gpus, host_machine
from envsmith.model.request import Request, driver_meets, driver_text, parse_driver
from envsmith.model.target import Gpu, Release, Target


@dataclass(frozen=True)
class LikelyDriver:
    """The driver that a target probably has, where --driver does not say."""

    version: Version
    # The target's GPUs that use this driver.
    gpus: tuple[Gpu, ...]
    # The CUDA that it came with. None if it is this machine's.
    cuda: Release | None = None

    @property
    def is_here(self) -> bool:
        return self.cuda is None

    def unmet_need(
        self, stack: Stack, matrix: Matrix, locked_minimum: Version | None = None
    ) -> DriverNeed | None:
        """Return the highest need that it fails. A lock's minimum also counts its files' PTX."""
        needs = matrix.driver_needs(replace(stack, target=replace(stack.target, gpus=self.gpus)))
        if locked_minimum and locked_minimum > matrix.min_driver(stack):
            needs.append(
                DriverNeed(locked_minimum, "it compiles a library's PTX", "wheel contents")
            )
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


def request_for_this_machine(matrix: Matrix) -> Request:
    """Return a request for this machine's GPUs and driver, which is empty if it has none."""
    gpus = host_gpus()
    names = (_name_of(gpu, matrix) for gpu in gpus)
    driver = parse_driver(gpus[0].driver) if gpus else None
    return Request(gpus=tuple(dict.fromkeys(names)), driver=driver)


def _name_of(gpu: HostGpu, matrix: Matrix) -> str:
    """Return the GPU's name as --gpu takes it."""
    try:
        name, found = gpu.name, matrix.gpus.find(gpu.name)
    except UsageError:
        if gpu.capability is None:
            raise
        name, found = gpu.capability, matrix.gpus.find(gpu.capability)
    return name if found.machine == host_machine() else f"{name} {host_machine()}"


def likely_driver(request: Request, matrix: Matrix) -> LikelyDriver | None:
    """Return this machine's driver if it has a named GPU, or else the one that --cuda suggests."""
    named = matrix.gpus.find_all(request.gpus)
    if request.driver:
        return None
    here: dict[Gpu, Version] = {}
    for listed in host_gpus():
        with suppress(UsageError):  # A GPU that envsmith does not know cannot be a named one.
            own = matrix.gpus.find(_name_of(listed, matrix))
            spellings = (own, matrix.gpus.find(f"{own.capability} {own.machine}"))
            here |= {gpu: parse_driver(listed.driver) for gpu in named if gpu in spellings}
    if here:
        return LikelyDriver(min(here.values()), tuple(here))

    # People take --cuda from nvidia-smi, which prints the CUDA that the driver came with.
    asked = request.cuda
    earlier = [cuda for cuda in matrix.driver_released_with if asked and cuda <= asked]
    if not earlier:
        return None
    # No machine has a driver that is too old for its GPU.
    bare = Stack(Target(named, matrix.defaults.python, matrix.defaults.glibc), asked, {})
    version = max(matrix.driver_released_with[max(earlier)], matrix.min_driver(bare))
    return LikelyDriver(version, named, asked)
