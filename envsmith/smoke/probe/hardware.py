"""What the kernel says about NVIDIA devices, whatever state the driver's library is in."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from pathlib import Path

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_ROOT = Path("/")


def signs_of_a_gpu(root: Path = _ROOT) -> list[str]:
    """Evidence that this machine has an NVIDIA GPU. A container sees its host's PCI bus."""
    signs = [f"/dev/{node.name} exists" for node in sorted(root.glob("dev/nvidia[0-9]*"))]
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == _NVIDIA_VENDOR and kind.startswith(_DISPLAY_CLASS):
                signs.append(f"PCI device {device.name} is an NVIDIA GPU")
    return signs


def has_kernel_driver(root: Path = _ROOT) -> bool:
    """Whether a real driver's control device exists: Linux's, or the one that WSL passes on."""
    return any((root / "dev" / name).is_char_device() for name in ("nvidiactl", "dxg"))


def closed_nodes(root: Path = _ROOT) -> list[str]:
    """Why this process cannot open each of the device nodes that it needs and is denied."""
    gpus = [_refusal(node) for node in sorted(root.glob("dev/nvidia[0-9]*"))]
    shared = [_refusal(root / "dev" / name) for name in ("nvidiactl", "nvidia-uvm")]
    # A scheduler closes the GPUs that it did not grant, so one that opens is enough.
    return [refusal for refusal in shared + (gpus if all(gpus) else []) if refusal]


def _refusal(node: Path) -> str | None:
    try:
        os.close(os.open(node, os.O_RDWR))
    except PermissionError as error:
        why = f"/dev/{node.name} cannot be opened by user {os.geteuid()}"
        if error.errno == errno.EPERM:
            return f"{why}, since the job or container was not granted it"
        status = node.stat()
        mode = stat.S_IMODE(status.st_mode)
        return f"{why}, since it has mode {mode:04o} and belongs to group {status.st_gid}"
    except OSError:
        pass
    return None


def kernel_driver_version(root: Path = _ROOT) -> str | None:
    try:
        text = (root / "proc/driver/nvidia/version").read_text()
    except OSError:
        return None
    match = re.search(r"\s(\d{3,}\.\d+(?:\.\d+)?)\s", text)
    return match[1] if match else None
