"""Facts about the machine that envsmith runs on."""

from __future__ import annotations

import csv
import platform
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envsmith.model.target import Release
from envsmith.util.programs import capture

# Each file begins with a size, in this many bytes.
_MEMORY_SIZES = {
    "/proc/meminfo": 1024,
    "/sys/fs/cgroup/memory.max": 1,
    "/sys/fs/cgroup/memory/memory.limit_in_bytes": 1,
}


@dataclass(frozen=True)
class HostGpu:
    """A GPU of this machine, as nvidia-smi describes it."""

    name: str
    # None where nvidia-smi is too old to say.
    capability: str | None
    driver: str


def host_gpus() -> list[HostGpu]:
    """What nvidia-smi lists; nothing where it is absent or fails."""
    gpus = [HostGpu(*row) for row in _ask_nvidia_smi("name", "compute_cap", "driver_version")]
    # Driver 470's refuses a query that has compute_cap.
    return gpus or [
        HostGpu(n, None, driver) for n, driver in _ask_nvidia_smi("name", "driver_version")
    ]


def _ask_nvidia_smi(*fields: str) -> list[list[str]]:
    query = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader"]
    try:
        listing = capture(query, seconds=30)
        listing.check_returncode()
    except (OSError, subprocess.SubprocessError):
        return []
    rows = csv.reader(listing.stdout.splitlines(), skipinitialspace=True)
    return [row for row in rows if len(row) == len(fields)]


def host_memory() -> float | None:
    """In GiB: the machine's, or its container's limit. None on any system but Linux."""
    sizes = []
    for path, unit in _MEMORY_SIZES.items():
        with suppress(OSError, ValueError):
            sizes.append(unit * int(Path(path).read_text().removeprefix("MemTotal:").split()[0]))
    return round(min(sizes) / (1 << 30), 1) if sizes else None


def host_glibc() -> Release | None:
    library, version = platform.libc_ver()
    return Release.parse(version) if library == "glibc" else None


def host_machine() -> str:
    """The CPU architecture, as Linux spells it."""
    return {"arm64": "aarch64", "AMD64": "x86_64"}.get(platform.machine(), platform.machine())
