"""`envsmith lock`: settle the request, resolve it, pin the base, write the file."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from packaging.pylock import is_valid_pylock_path

from envsmith.errors import UsageError
from envsmith.files import read_text, refuse_foreign, write_text
from envsmith.findings import by_importance
from envsmith.lockfile import DEFAULT_LOCK, Lock, format_lock, is_envsmith_lock, read_lock
from envsmith.matrix.load import load_matrix
from envsmith.matrix.model import Matrix
from envsmith.pipeline.base_pin import pin_base, read_local_base
from envsmith.pipeline.image_files import system_of_base
from envsmith.pipeline.targets import request_for_this_machine
from envsmith.pipeline.workspace import Workspace
from envsmith.request import Request
from envsmith.resolve.locker import resolve_lock


@dataclass(frozen=True)
class LockOptions:
    request: Request
    output: Path
    upgrade: bool = False
    force: bool = False


def make_lock(options: LockOptions, workspace: Workspace) -> Lock:
    path, matrix = options.output, load_matrix()
    if not is_valid_pylock_path(path):
        fix = "Name it pylock.toml or pylock.NAME.toml, with no dot in NAME; installers insist."
        raise UsageError.because("bad-input", f"{path.name} is not a valid name for a lock", fix)
    refuse_foreign(path, is_envsmith_lock, force=options.force)
    existing = _existing_lock(options)
    flags = replace(options.request, base=workspace.base(options.request.base))
    request = _settle(workspace.settings.request, flags, existing, matrix)
    keep = None if options.upgrade else existing

    machine = matrix.gpus.find_all(request.gpus)[0].machine
    local = read_local_base(request.base, machine, workspace)
    pin = local.pin if local else keep and keep.base
    is_this_base = pin and pin.reference == request.base
    system = system_of_base(pin, machine, workspace) if pin and is_this_base else None
    fitted = local.fit(request, matrix.defaults.python) if local else request
    other_flags = [] if path == DEFAULT_LOCK else ["-o", str(path)]
    surroundings = (workspace.sources, workspace.cache, workspace.progress)
    lock = resolve_lock(fitted, matrix, *surroundings, keep, other_flags, system)
    lock = pin_base(replace(lock, request=request), local, keep, workspace)
    lock = replace(lock, notes=tuple(by_importance(lock.notes)))
    write_text(path, format_lock(lock))
    return lock


def _existing_lock(options: LockOptions) -> Lock | None:
    if not options.output.is_file() or not is_envsmith_lock(read_text(options.output)):
        return None
    try:
        return read_lock(options.output)
    except UsageError as error:
        if options.force:
            return None
        raise UsageError(replace(error.findings[0], fix="Pass --force to replace it.")) from error


def _settle(settings: Request, flags: Request, existing: Lock | None, matrix: Matrix) -> Request:
    """Flags win over envsmith.yaml. If neither names a GPU: the existing lock's, or this one."""
    request = settings.overlaid(flags)
    if request.gpus:
        return request
    if existing:
        return existing.request.overlaid(request)
    detected = request_for_this_machine(matrix)
    if not detected.gpus:
        fix = "Name the GPU that you will train on, such as --gpu a100."
        raise UsageError.because("bad-input", "no GPU was named, and nvidia-smi lists none", fix)
    return detected.overlaid(request)
