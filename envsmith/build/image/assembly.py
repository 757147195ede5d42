"""Assemble an image: the base, the wheels with their bytecode, and an environment's skeleton."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial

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
    wheels: AbstractContextManager[Wheels],
    bytecode_engine: Engine | None,
    annotations: Mapping[str, str],
    delivery: Delivery,
) -> tuple[Image, str | None]:
    """The image, and the engine's id for it. With no `bytecode_engine` it has no bytecode."""
    with ExitStack() as stack:
        bytecode = None
        if bytecode_engine:
            runnable = base.engine_id or delivery.runnable(base.image, bytecode_engine)
            shared = (delivery.cache, delivery.progress, delivery.jobs)
            bytecode = Bytecode(bytecode_engine, base, runnable, lock.target.python, *shared)
            stack.enter_context(bytecode)
        image = _assemble(lock, base, stack.enter_context(wheels), bytecode, annotations, delivery)
        return image, delivery.finish(image)


def _assemble(
    lock: Lock,
    base: Base,
    wheels: Wheels,
    bytecode: Bytecode | None,
    annotations: Mapping[str, str],
    delivery: Delivery,
) -> Image:
    """Its layers are delivered as they are made."""
    packages, jobs = lock.packages, delivery.jobs
    sizes = jobs.map(lambda package: (package.name, wheels.size(package)), packages)
    placed = {p.name: once(partial(_place, lock, wheels, p)) for p in packages}
    contents = _Contents(lock, wheels, bytecode, placed, jobs)

    steps: dict[str, SplicedLayer] = {}
    if unwanted := deletions(base):
        steps["deletions from the base"] = SplicedLayer.of(unwanted)
    for group in plan_layers(packages, dict(sizes), bytecode=bytecode is not None):
        steps[str(group)] = SplicedLayer(
            partial(contents.inputs, group), partial(contents.files, group)
        )
    if (toolkit := lock.kept_toolkit) and toolkit.files:
        steps[f"nvcc {toolkit.release}"] = SplicedLayer(
            partial(wheels.toolkit_inputs, toolkit),
            lambda: {f"{PREFIX}/{path}": entry for path, entry in wheels.toolkit().items()},
        )
    names = [*steps, "the environment and its lock"]

    def stamped_skeleton(earlier: list[str]) -> SplicedLayer:
        settings = configuration(lock, base, earlier, names, annotations)["config"]
        stamp = File(stamp_file(settings, earlier, base))
        return SplicedLayer.of({**skeleton(lock, base), STAMP_IN_IMAGE: stamp})

    layers = delivery.begin(base.image, list(steps.values()), stamped_skeleton)
    diff_ids = [digests.diff_id for _, digests in layers]
    config = configuration(lock, base, diff_ids, names, annotations)
    return Image(canonical_json(config), tuple(layers), annotations)


def _place(lock: Lock, wheels: Wheels, package: LockedPackage) -> dict[str, File]:
    return place_wheel(wheels.path(package), lock.target.python)


@dataclass(frozen=True)
class _Contents:
    lock: Lock
    wheels: Wheels
    bytecode: Bytecode | None
    placed: Mapping[str, Callable[[], dict[str, File]]]
    jobs: Jobs

    def inputs(self, group: Group) -> object:
        hashes = [self.wheels.sha256(package) for package in group.packages]
        compiler = self.bytecode.key if self.bytecode and group.has_bytecode else None
        return self.lock.target.python, hashes, group.has_files, compiler

    def files(self, group: Group) -> Files:
        """Of two wheels that have the same file, the later one wins."""

        def of(package: LockedPackage) -> Files:
            placed = self.placed[package.name]
            files = dict(placed()) if group.has_files else {}
            if self.bytecode and group.has_bytecode:
                files |= self.bytecode.of(self.wheels.sha256(package), placed)
            return files

        parts = self.jobs.map(of, group.packages)
        return {path: entry for part in parts for path, entry in part.items()}
