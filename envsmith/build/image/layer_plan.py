"""Which packages share a layer, and in what order. Only the lock decides, never the machine."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envsmith.model.lock import LockedPackage

_LARGE_FROM = 32 << 20
_OWN_LAYER_FROM = 2 << 20
_MOST_OWN_LAYERS = 32
_BUCKETS = 8


@dataclass(frozen=True)
class Group:
    packages: tuple[LockedPackage, ...]
    has_files: bool = True
    has_bytecode: bool = True

    def __str__(self) -> str:
        names = ", ".join(f"{package.name} {package.version}" for package in self.packages)
        return names if self.has_files else f"bytecode of {names}"


def plan_layers(
    packages: Sequence[LockedPackage], sizes: Mapping[str, int], *, bytecode: bool
) -> list[Group]:
    """What changes least comes first, since an engine reuses a layer only above the same ones."""
    by_size = sorted(packages, key=lambda package: (-sizes[package.name], package.name))
    alone = {p.name for p in by_size[:_MOST_OWN_LAYERS] if sizes[p.name] >= _OWN_LAYER_FROM}
    tiers: defaultdict[int, list[LockedPackage]] = defaultdict(list)
    buckets: defaultdict[int, list[LockedPackage]] = defaultdict(list)
    middling = []
    for package in sorted(packages, key=lambda package: package.name):
        if package.name not in alone:
            # By name, so that no package moves when another comes or goes.
            buckets[hashlib.sha256(package.name.encode()).digest()[0] % _BUCKETS].append(package)
        elif sizes[package.name] >= _LARGE_FROM or _tier(package.name) == 0:
            tiers[_tier(package.name)].append(package)
        else:
            middling.append(package)

    groups = []
    for _, tier in sorted(tiers.items()):
        # Bytecode depends on the base. Kept apart, it leaves these layers the same on every base.
        groups += [Group((package,), has_bytecode=False) for package in tier]
        groups += [Group(tuple(tier), has_files=False)] if bytecode else []
    rest = [[package] for package in middling] + [bucket for _, bucket in sorted(buckets.items())]
    return groups + [Group(tuple(members), has_bytecode=bytecode) for members in rest]


def _tier(name: str) -> int:
    if name.startswith(("nvidia-", "cuda-")):
        return 0
    return 1 if name in ("torch", "triton") else 2
