"""Assemble an image: the base, the wheels with their bytecode, and an environment's skeleton."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from envsmith.build.image.base import Base
from envsmith.build.image.bytecode import Bytecode
from envsmith.build.image.config import configuration
from envsmith.build.image.delivery import Delivery
from envsmith.build.image.placement import PREFIX, place_wheel
from envsmith.build.image.support_files import STAMP_IN_IMAGE, deletions, skeleton, stamp_file
from envsmith.build.image.wheel_layers import File, Files, SplicedLayer
from envsmith.build.project.layers import ProjectLayers
from envsmith.build.wheels.provider import Wheels
from envsmith.model.lock import Lock, LockedPackage
from envsmith.oci.engine import Engine
from envsmith.oci.image import Image, canonical_json
from envsmith.util.parallel import Jobs, once

_LARGE_FROM = 32 << 20
_OWN_LAYER_FROM = 2 << 20
_MOST_OWN_LAYERS = 32
_BUCKETS = 8


def deliver_image(
    lock: Lock,
    base: Base,
    compiled: Mapping[str, Path],
    bytecode_engine: Engine | None,
    annotations: Mapping[str, str],
    delivery: Delivery,
    project: ProjectLayers | None = None,
) -> tuple[Image, str | None]:
    """Return the image and Docker's id for it. Without `bytecode_engine` it has no bytecode."""
    with ExitStack() as stack:
        bytecode = None
        if bytecode_engine:
            bytecode = Bytecode(bytecode_engine, base, lock.target.python, delivery)
            stack.enter_context(bytecode)
        wheels = stack.enter_context(Wheels(lock, delivery.context, delivery.jobs, compiled))
        steps = _layers(lock, base, wheels, bytecode, delivery.jobs)
        last_name, last = "the environment and its lock", skeleton(lock, base)
        if project:
            steps[last_name] = SplicedLayer.of(last)
            if project.data:
                steps["the project's large files"] = SplicedLayer.of(project.data)
            last_name, last = "the project's code", project.code
        names = [*steps, last_name]

        def stamped(earlier: list[str]) -> SplicedLayer:
            settings = configuration(lock, base, earlier, names, annotations)["config"]
            stamp = File(stamp_file(settings, earlier, base))
            return SplicedLayer.of({**last, STAMP_IN_IMAGE: stamp})

        layers = delivery.begin(base.image, list(steps.values()), stamped)
        diff_ids = [digests.diff_id for _, digests in layers]
        config = configuration(lock, base, diff_ids, names, annotations)
        image = Image(canonical_json(config), tuple(layers), annotations)
        return image, delivery.finish(image)


def _layers(
    lock: Lock, base: Base, wheels: Wheels, bytecode: Bytecode | None, jobs: Jobs
) -> dict[str, SplicedLayer]:
    """List the layers between the base and the last one, by their names in the image's history."""
    packages, python = lock.packages, lock.target.python

    def place(package: LockedPackage) -> dict[str, File]:
        return place_wheel(wheels.path(package), python)

    placed = {package.name: once(partial(place, package)) for package in packages}

    def cache_inputs(group: LayerGroup) -> object:
        hashes = [wheels.sha256(package) for package in group.packages]
        compiler = bytecode.key if bytecode and group.has_bytecode else None
        return python, hashes, group.has_files, compiler

    def package_files(group: LayerGroup, package: LockedPackage) -> Files:
        files = dict(placed[package.name]()) if group.has_files else {}
        if bytecode and group.has_bytecode:
            files |= bytecode.of(wheels.sha256(package), placed[package.name])
        return files

    def group_files(group: LayerGroup) -> Files:
        # Of two wheels that have the same file, the later one wins.
        parts = jobs.map(partial(package_files, group), group.packages)
        return {path: entry for part in parts for path, entry in part.items()}

    sizes = dict(jobs.map(lambda package: (package.name, wheels.size(package)), packages))
    steps: dict[str, SplicedLayer] = {}
    if unwanted := deletions(base):
        steps["deletions from the base"] = SplicedLayer.of(unwanted)
    for group in plan_layers(packages, sizes, bytecode=bytecode is not None):
        weight = sum(sizes[package.name] for package in group.packages) if group.has_files else 0
        inputs, files = partial(cache_inputs, group), partial(group_files, group)
        steps[str(group)] = SplicedLayer(inputs, files, weight)
    if (toolkit := lock.kept_toolkit) and toolkit.files:
        steps[f"nvcc {toolkit.release}"] = SplicedLayer(
            partial(wheels.toolkit_inputs, toolkit),
            lambda: {f"{PREFIX}/{path}": entry for path, entry in wheels.toolkit().items()},
        )
    return steps


@dataclass(frozen=True)
class LayerGroup:
    """The packages that share a layer, which holds their files, their bytecode or both."""

    packages: tuple[LockedPackage, ...]
    has_files: bool = True
    has_bytecode: bool = True

    def __str__(self) -> str:
        names = ", ".join(f"{package.name} {package.version}" for package in self.packages)
        return names if self.has_files else f"bytecode of {names}"


def plan_layers(
    packages: Sequence[LockedPackage], sizes: Mapping[str, int], *, bytecode: bool
) -> list[LayerGroup]:
    """Put what changes least first, since Docker reuses a layer only above the same layers.

    Only the lock decides, never the machine.
    """
    by_size = sorted(packages, key=lambda package: (-sizes[package.name], package.name))
    alone = {p.name for p in by_size[:_MOST_OWN_LAYERS] if sizes[p.name] >= _OWN_LAYER_FROM}
    tiers: defaultdict[int, list[LockedPackage]] = defaultdict(list)
    buckets: defaultdict[int, list[LockedPackage]] = defaultdict(list)
    medium = []
    for package in sorted(packages, key=lambda package: package.name):
        if package.name not in alone:
            # By name, so that no package moves when another comes or goes.
            buckets[hashlib.sha256(package.name.encode()).digest()[0] % _BUCKETS].append(package)
        elif sizes[package.name] >= _LARGE_FROM or _tier(package.name) == 0:
            tiers[_tier(package.name)].append(package)
        else:
            medium.append(package)

    groups = []
    for _, tier in sorted(tiers.items()):
        # Bytecode depends on the base. Kept apart, it leaves these layers the same on every base.
        groups += [LayerGroup((package,), has_bytecode=False) for package in tier]
        if bytecode:
            groups.append(LayerGroup(tuple(tier), has_files=False))
    rest = [[package] for package in medium] + [bucket for _, bucket in sorted(buckets.items())]
    return groups + [LayerGroup(tuple(members), has_bytecode=bytecode) for members in rest]


def _tier(name: str) -> int:
    if name.startswith(("nvidia-", "cuda-")):
        return 0
    return 1 if name in ("torch", "triton") else 2
