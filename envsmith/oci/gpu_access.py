"""The ways to ask Docker for its GPUs, and what a container needs to use them."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest

from envsmith.model.target import Release
from envsmith.oci.engine import EngineTraits

_FIRST_PODMAN_WITH_CDI = Release(5, 4)
_DEVICES = Path("/dev")
_OPEN_TO_ALL = stat.S_IROTH | stat.S_IWOTH
# Only those that hold without the host's network and files, which the smoke test lacks.
_GPU_SETTING = re.compile(
    r"CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)$"
    r"|NCCL_(P2P|SHM|CUMEM|NVLS|IB_DISABLE$|DEBUG$)"
)


@dataclass(frozen=True)
class GpuAccess:
    """The container settings for one way of asking for the GPUs."""

    host_options: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


_GPUS_ALL = GpuAccess({"device_requests": [DeviceRequest(count=-1, capabilities=[["gpu"]])]})
_CDI = GpuAccess(
    {"device_requests": [DeviceRequest(driver="cdi", device_ids=["nvidia.com/gpu=all"])]}
)
# Where the toolkit is in CDI mode and Docker's own CDI is off, nothing else works.
_RUNTIME = GpuAccess({"runtime": "nvidia"}, {"NVIDIA_VISIBLE_DEVICES": "all"})
# Where NVIDIA's runtime is the default, the image's own value would ask for them all the same.
NO_GPUS = GpuAccess(variables={"NVIDIA_VISIBLE_DEVICES": "void"})


def ways_to_gpus(traits: EngineTraits) -> list[GpuAccess]:
    """List the best way first. Podman silently ignores unknown ones, so it gets only CDI."""
    if traits.podman:
        return [_CDI] if traits.podman >= _FIRST_PODMAN_WITH_CDI else []
    return [_GPUS_ALL, _CDI, *([_RUNTIME] if "nvidia" in traits.runtimes else [])]


def gpu_settings() -> dict[str, str]:
    """Pass on which GPUs are ours on a shared machine, and what NCCL must avoid between them."""
    return {name: value for name, value in os.environ.items() if _GPU_SETTING.match(name)}


def gpu_groups(traits: EngineTraits) -> list[str]:
    """List the groups that own the GPU devices, if others cannot use them, as on openSUSE."""
    if traits.is_rootless:  # The host's group ids mean nothing in its containers.
        return []
    nodes = [node.stat() for node in _DEVICES.glob("nvidia*") if node.is_char_device()]
    return sorted({str(n.st_gid) for n in nodes if n.st_mode & _OPEN_TO_ALL != _OPEN_TO_ALL})


def clearest_refusal(refusals: Sequence[str]) -> str:
    """Prefer the NVIDIA Container Toolkit's own reason, if any request got that far."""
    from_toolkit = (refusal for refusal in refusals if "nvidia-container-cli" in refusal)
    unasked = f"Podman passes GPUs on through its API only from {_FIRST_PODMAN_WITH_CDI}"
    return next(from_toolkit, refusals[0] if refusals else unasked)
