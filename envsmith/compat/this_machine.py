"""The target where nobody names one."""

from __future__ import annotations

from contextlib import suppress

from packaging.version import Version

from envsmith.compat.drivers import LikelyDriver
from envsmith.compat.matrix import Matrix
from envsmith.errors import UsageError
from envsmith.model.host import HostGpu, host_gpus, host_machine
from envsmith.model.request import Request, parse_driver
from envsmith.model.target import Gpu


def request_for_this_machine(matrix: Matrix) -> Request:
    """Its GPUs and driver; an empty request if it has none."""
    gpus = host_gpus()
    names = (_name_of(gpu, matrix) for gpu in gpus)
    driver = parse_driver(gpus[0].driver) if gpus else None
    return Request(gpus=tuple(dict.fromkeys(names)), driver=driver)


def _name_of(gpu: HostGpu, matrix: Matrix) -> str:
    """As --gpu takes it."""
    try:
        name, found = gpu.name, matrix.gpus.find(gpu.name)
    except UsageError:
        if gpu.capability is None:
            raise
        name, found = gpu.capability, matrix.gpus.find(gpu.capability)
    return name if found.machine == host_machine() else f"{name} {host_machine()}"


def likely_driver(request: Request, matrix: Matrix) -> LikelyDriver | None:
    """This machine's if it has a GPU that was named, else the one that --cuda suggests."""
    named = matrix.gpus.find_all(request.gpus)
    here: dict[Gpu, Version] = {}
    for listed in [] if request.driver else host_gpus():
        with suppress(UsageError):  # What envsmith does not know is not what was named.
            own = matrix.gpus.find(_name_of(listed, matrix))
            spellings = (own, matrix.gpus.find(f"{own.capability} {own.machine}"))
            here |= {gpu: parse_driver(listed.driver) for gpu in named if gpu in spellings}
    if here:
        return LikelyDriver(min(here.values()), tuple(here))
    return LikelyDriver.of_cuda(request, matrix)
