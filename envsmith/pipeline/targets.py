"""The target where nobody names one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from envsmith.errors import UsageError
from envsmith.files import read_text
from envsmith.host import HostGpu, host_gpus, host_machine
from envsmith.lockfile import DEFAULT_LOCK, Lock, is_envsmith_lock, read_lock
from envsmith.matrix.model import Matrix
from envsmith.pipeline.workspace import Workspace
from envsmith.request import Request, parse_driver
from envsmith.resolve.drivers import LikelyDriver
from envsmith.target import Gpu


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


def settled(
    flags: Request, workspace: Workspace, matrix: Matrix, lock: Lock | None = None
) -> Request:
    """Flags win over envsmith.yaml. If neither names a GPU: a lock's, this machine's, or none."""
    request = workspace.settings.request.overlaid(flags)
    if request.gpus:
        return request
    lock = lock or lock_here()
    known = lock.request if lock else request_for_this_machine(matrix)
    return replace(request, gpus=known.gpus, driver=request.driver or known.driver)


def lock_here() -> Lock | None:
    is_ours = DEFAULT_LOCK.is_file() and is_envsmith_lock(read_text(DEFAULT_LOCK))
    return read_lock(DEFAULT_LOCK) if is_ours else None


def sound_lock_here() -> Lock | None:
    """For a command that a lock only informs."""
    try:
        return lock_here()
    except UsageError:
        return None
