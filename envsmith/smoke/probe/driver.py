"""Is there a usable GPU, is its driver new enough, and is it the GPU that was asked for?"""

from __future__ import annotations

import os
import re
from importlib import util
from pathlib import Path

from . import hardware, libcuda
from .installed import numbers
from .outcome import Outcome, Problem, failed, passed, skipped
from .plan import Plan


def check(plan: Plan) -> Outcome:
    try:
        driver = libcuda.Driver()
        devices = driver.devices()
    except OSError as error:
        return _no_usable_gpu(f"there is no NVIDIA driver library ({error})")
    except libcuda.DriverError as error:
        is_plain_absence = error.status in (libcuda.NO_DEVICE, libcuda.STUB_LIBRARY)
        return _no_usable_gpu(str(error), driver_is_broken=not is_plain_absence)
    if not devices:
        return _no_usable_gpu("the driver lists no device")

    names = [driver.name(device) for device in devices]
    capabilities = [driver.capability(device) for device in devices]
    version = libcuda.driver_version()
    problems = _lacks_torchs_cuda(plan, driver.newest_cuda())
    runs_torch = not problems
    problems = problems or _driver_too_old(plan, capabilities, version, driver.newest_cuda())
    problems += _off_target(plan, dict(zip(names, capabilities)))
    problems += _lost_gpus()
    return passed(
        f"driver {version or 'of unknown version'} with {len(names)} x {names[0]}",
        *problems,
        names=names,
        capabilities=capabilities,
        driver=version,
        # One that is too old only for Triton, say, still runs the other checks.
        runs_torch=runs_torch,
        kernel_driver=hardware.has_kernel_driver(),
    )


def _no_usable_gpu(why: str, *, driver_is_broken: bool = False) -> Outcome:
    signs = hardware.signs_of_a_gpu()
    if not signs and not driver_is_broken:
        return skipped("this machine has no NVIDIA GPU")
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        why += f", with CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r}"
    closed = hardware.closed_nodes()
    subject = "an NVIDIA GPU is present" if signs else "an NVIDIA driver is installed"
    message = f"{subject} but cannot be used: {closed[0] if closed else why}"
    return failed(Problem(message, "gpu-not-visible", evidence=[why, *closed, *signs]))


def _lost_gpus() -> list[Problem]:
    """These are only warnings, since the job may have been given only the others."""
    return [
        Problem(
            f"the driver counts GPU {index} but cannot reach it ({why}), so it was not tested",
            "gpu-not-visible",
            severity="warning",
        )
        for index, why in libcuda.lost_gpus().items()
    ]


def _lacks_torchs_cuda(plan: Plan, newest_cuda: tuple[int, int]) -> list[Problem]:
    torch_major = _torch_cuda_major()
    if torch_major is None or newest_cuda[0] >= torch_major:
        return []
    supported = "{}.{}".format(*newest_cuda)
    message = f"the driver supports CUDA up to {supported}, and torch is built for {torch_major}.x"
    if minimum := plan.driver_by_cuda_major.get(str(torch_major)):
        message += f", which needs driver {minimum}"
    return [Problem(message, "driver-too-old", packages=["torch"])]


def _driver_too_old(
    plan: Plan, capabilities: list[int], version: str | None, newest_cuda: tuple[int, int]
) -> list[Problem]:
    """Only the GPUs that are here count, and not the rest of a mixed fleet."""
    minimums = [plan.min_drivers[str(c)] for c in capabilities if str(c) in plan.min_drivers]
    for_cuda = plan.driver_by_cuda_major.get(str(_torch_cuda_major()), "")
    minimum, reason = max(minimums, key=lambda entry: numbers(entry[0]), default=[for_cuda, ""])
    if not minimum:
        return []
    supported, why = "{}.{}".format(*newest_cuda), f" ({reason})" if reason else ""
    if version is None:
        message = f"the driver's version cannot be read, so it was not compared with {minimum}"
        return [Problem(message, "driver-too-old", severity="warning")]
    if numbers(version) >= numbers(minimum):
        return []
    message = f"the driver is {version}, and this environment needs {minimum} or newer{why}"
    # NVIDIA's forward-compatibility package puts a newer libcuda over an old kernel module.
    library_minimum = plan.driver_by_cuda_major.get(str(newest_cuda[0]), "0")
    if numbers(version) < numbers(library_minimum):
        message += f"; a forward-compatibility library supports CUDA {supported}"
        return [Problem(message, "driver-too-old", severity="warning")]
    return [Problem(message, "driver-too-old")]


def _torch_cuda_major() -> int | None:
    """Read without importing torch, which may be what is broken."""
    spec = util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    version_file = Path(spec.origin).with_name("version.py")
    text = version_file.read_text() if version_file.exists() else ""
    match = re.search(r"^cuda\b.*= *['\"](\d+)", text, re.MULTILINE)
    return int(match[1]) if match else None


def _off_target(plan: Plan, gpus: dict[str, int]) -> list[Problem]:
    targets = ", ".join(f"sm_{capability}" for capability in plan.target_capabilities)
    return [
        Problem(
            f"{name} is sm_{capability}, but the lock was made for {targets}; "
            "these results hold for this GPU alone",
            "gpu-off-target",
            severity="warning",
        )
        for name, capability in gpus.items()
        if plan.target_capabilities and capability not in plan.target_capabilities
    ]
