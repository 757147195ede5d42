"""The target where nobody names one."""

from __future__ import annotations

from envsmith.errors import UsageError
from envsmith.host import host_gpus
from envsmith.matrix.model import Matrix
from envsmith.request import Request, parse_driver


def request_for_this_machine(matrix: Matrix) -> Request:
    """Its GPUs and driver; an empty request if it has none."""
    gpus, names = host_gpus(), []
    for gpu in gpus:
        try:
            matrix.gpus.find(gpu.name)
            names.append(gpu.name)
        except UsageError:
            names.append(gpu.capability)
    driver = parse_driver(gpus[0].driver) if gpus else None
    return Request(gpus=tuple(dict.fromkeys(names)), driver=driver)
