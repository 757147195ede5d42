"""What a lock's wheels ask of the system that they are installed on."""

from __future__ import annotations

import re

from packaging.utils import parse_wheel_filename

from envsmith.model.lock import Lock
from envsmith.model.target import Release

_LEGACY_TAGS = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


def glibc_shortfall(lock: Lock, glibc: Release | None) -> str | None:
    """Say why this glibc is too old for the lock, if it is. Pass None for another C library."""
    needs = {
        package.name: _glibc_needed(package.artifact.filename)
        for package in lock.packages
        if package.artifact.is_wheel
    }
    name = max(needs, key=lambda name: needs[name])
    if needs[name] <= (glibc or Release(0, 0)):
        return None
    present = f"glibc {glibc}" if glibc else "no glibc"
    return f"has {present}, and {name} needs {needs[name]}"


def _glibc_needed(filename: str) -> Release:
    needs = []
    for tag in parse_wheel_filename(filename)[3]:
        modern = re.match(r"manylinux_2_(\d+)_", tag.platform)
        minor = int(modern[1]) if modern else _LEGACY_TAGS.get(tag.platform.split("_")[0])
        needs.append(Release(0, 0) if minor is None else Release(2, minor))
    return min(needs)
