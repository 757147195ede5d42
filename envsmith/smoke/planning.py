"""What the probe is told of a lock."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from envsmith.compat.matrix import Matrix
from envsmith.compat.rules import Stack
from envsmith.model.lock import Lock
from envsmith.model.request import driver_text, name_of
from envsmith.model.target import Gpu
from envsmith.smoke.probe.plan import Plan


def plan_for(lock: Lock | None, matrix: Matrix, time_limit: float) -> Plan:
    plan = Plan(
        driver_by_cuda_major={str(k): driver_text(v) for k, v in matrix.oldest_driver.items()},
        time_limit=time_limit,
        stack=["torch", *map(name_of, (*matrix.defaults.wanted, *matrix.defaults.floors))],
    )
    if lock is None:
        return plan
    return replace(
        plan,
        target_gpus={gpu.name: gpu.sm for gpu in lock.target.gpus},
        driver_floors=dict(_driver_floors(lock, matrix)),
        stack=sorted({*plan.stack, *lock.request.required_names}),
        expects_deepspeed_ops=bool(lock.request.deepspeed_ops or lock.kept_toolkit),
    )


def _driver_floors(lock: Lock, matrix: Matrix) -> Iterator[tuple[str, list[str]]]:
    """The lock's floor is the highest of its GPUs'. Each GPU is held only to its own."""
    stack = Stack(lock.target, lock.cuda, lock.versions)
    # The lock may know more than the matrix: of PTX in a wheel, or from the user's own rules.
    is_explained = matrix.min_driver(stack) >= lock.min_driver
    targets = {gpu.capability: gpu for gpu in lock.target.gpus}
    for capability in sorted({*matrix.gpus.capabilities, *targets}):
        gpu = targets.get(capability) or Gpu(f"sm_{capability.major}{capability.minor}", capability)
        needs = matrix.driver_needs(replace(stack, target=replace(lock.target, gpus=(gpu,))))
        need = max(needs, key=lambda need: need.driver)
        if capability in targets and (need.driver > lock.min_driver or not is_explained):
            yield str(gpu.sm), [driver_text(lock.min_driver), "the lock says so"]
        else:
            yield str(gpu.sm), [driver_text(need.driver), need.reason]
