"""Assemble an image: the base, the wheels with their bytecode, and an environment's skeleton."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from envsmith.build.image.base import Base
from envsmith.build.image.bytecode import Bytecode
from envsmith.build.image.config import configuration
from envsmith.build.image.delivery import Delivery
from envsmith.build.image.layer_plan import Group, plan_layers
from envsmith.build.image.placement import PREFIX, place_wheel
from envsmith.build.image.stamp import STAMP_IN_IMAGE, stamp_file
from envsmith.build.image.support_files import deletions, skeleton
from envsmith.build.image.wheel_layers import File, Files, SplicedLayer
from envsmith.build.wheels.provider import Wheels
from envsmith.model.lock import Lock, LockedPackage
from envsmith.oci.engine import Engine
from envsmith.oci.image import Image, canonical_json
from envsmith.util.parallel import Jobs, once


def deliver_image(
    lock: Lock,
    base: Base,
    compiled: Mapping[str, Path],
    bytecode_engine: Engine | None,
    annotations: Mapping[str, str],
    delivery: Delivery,
) -> tuple[Image, str | None]:
    """Return the image and Docker's id for it. Without `bytecode_engine` it has no bytecode."""
    with ExitStack() as stack:
        bytecode = None
        if bytecode_engine:
            bytecode = Bytecode(bytecode_engine, base, lock.target.python, delivery)
            stack.enter_context(bytecode)
        wheels = stack.enter_context(Wheels(lock, delivery.context, delivery.jobs, compiled))
        steps = _layers(lock, base, wheels, bytecode, delivery.jobs)
        names = [*steps, "the environment and its lock"]

        def stamped_skeleton(earlier: list[str]) -> SplicedLayer:
            settings = configuration(lock, base, earlier, names, annotations)["config"]
            stamp = File(stamp_file(settings, earlier, base))
            return SplicedLayer.of({**skeleton(lock, base), STAMP_IN_IMAGE: stamp})

        layers = delivery.begin(base.image, list(steps.values()), stamped_skeleton)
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

    def cache_inputs(group: Group) -> object:
        hashes = [wheels.sha256(package) for package in group.packages]
        compiler = bytecode.key if bytecode and group.has_bytecode else None
        return python, hashes, group.has_files, compiler

    def package_files(group: Group, package: LockedPackage) -> Files:
        files = dict(placed[package.name]()) if group.has_files else {}
        if bytecode and group.has_bytecode:
            files |= bytecode.of(wheels.sha256(package), placed[package.name])
        return files

    def group_files(group: Group) -> Files:
        # Of two wheels that have the same file, the later one wins.
        parts = jobs.map(partial(package_files, group), group.packages)
        return {path: entry for part in parts for path, entry in part.items()}

    sizes = jobs.map(lambda package: (package.name, wheels.size(package)), packages)
    steps: dict[str, SplicedLayer] = {}
    if unwanted := deletions(base):
        steps["deletions from the base"] = SplicedLayer.of(unwanted)
    for group in plan_layers(packages, dict(sizes), bytecode=bytecode is not None):
        steps[str(group)] = SplicedLayer(partial(cache_inputs, group), partial(group_files, group))
    if (toolkit := lock.kept_toolkit) and toolkit.files:
        steps[f"nvcc {toolkit.release}"] = SplicedLayer(
            partial(wheels.toolkit_inputs, toolkit),
            lambda: {f"{PREFIX}/{path}": entry for path, entry in wheels.toolkit().items()},
        )
    return steps
