"""A lock in other tools' formats."""

from __future__ import annotations

from envsmith.lockfile import Lock
from envsmith.request import driver_text

_HEADER = "# Exported by envsmith."


def as_requirements(lock: Lock) -> str:
    target = lock.target
    lines = [
        f"{_HEADER} Install with: pip install --require-hashes -r THIS_FILE",
        f"# For Python {target.python} on {target.machine} Linux with glibc {target.glibc}; "
        f"{', '.join(map(str, target.gpus))}; CUDA {lock.cuda}; "
        f"driver {driver_text(lock.min_driver)} or newer.",
    ]
    for package in lock.packages:
        lines.append(f"{package.name}=={package.version} \\")
        lines.append(f"    --hash=sha256:{package.artifact.sha256}")
    return "\n".join(lines) + "\n"


def is_envsmith_export(text: str) -> bool:
    return text.startswith(_HEADER)
