"""envsmith lock"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output

if TYPE_CHECKING:
    from envsmith.lockfile import Lock
    from envsmith.pipeline.workspace import Workspace


@click.command("lock")
@options.lock_options
@options.source_options
@options.force_option
@options.json_option
@click.pass_obj
def command(output: Output, /, sources: tuple[str, ...], **flags: Any) -> None:
    """Choose a stack that trains on the target, and write pylock.toml."""
    lock_stage(output, options.workspace(sources), flags)


def lock_stage(output: Output, workspace: Workspace, flags: dict[str, Any]) -> None:
    from envsmith import request as values
    from envsmith.pipeline.locking import LockOptions, make_lock

    request = replace(
        options.target_request(flags),
        required=tuple(map(values.parse_requirement, flags["required"])),
        without=tuple(map(values.parse_package_name, flags["without"])),
        base=flags["base"],
    )
    path = flags["lock_path"]
    lock = make_lock(LockOptions(request, path, flags["upgrade"], flags["force"]), workspace)
    keys = {
        "packages": {name: str(version) for name, version in lock.versions.items()},
        "cuda": str(lock.cuda),
        "min_driver": values.driver_text(lock.min_driver),
        "left_out": dict(lock.left_out),
        "degraded": lock.degraded,
    }
    output.record(lock.notes, keys)
    _show(output, lock, path, keys["min_driver"])


def _show(output: Output, lock: Lock, path: Path, min_driver: object) -> None:
    from packaging.requirements import Requirement
    from rich.filesize import decimal

    from envsmith.matrix.load import load_matrix
    from envsmith.request import name_of

    reasons = {name_of(Requirement(bound)): reason for bound, reason in lock.bounds.items()}
    defaults = map(name_of, load_matrix().defaults.wanted)
    names = dict.fromkeys(["torch", *defaults, *sorted(lock.request.required_names), *reasons])

    rows = []
    for name in names:
        if name in lock.versions:
            rows.append((name, str(lock.versions[name]), reasons.get(name, "")))
        elif name in lock.left_out:
            rows.append((name, "left out", lock.left_out[name]))
    asked = lock.request.cuda
    sizes = [package.artifact.size for package in lock.packages]
    size = decimal(sum(filter(None, sizes))) if any(sizes) else "unknown"
    rows += [
        ("CUDA", str(lock.cuda), f"in place of {asked}" if asked not in (None, lock.cuda) else ""),
        ("driver", str(min_driver), "or newer"),
        (
            "download",
            size,
            f"{len(sizes)} packages{'' if all(sizes) else ', some of unknown size'}",
        ),
    ]
    gpus = ", ".join(map(str, lock.target.gpus))
    output.say(f"Locked {path} for {gpus}, Python {lock.target.python}")
    output.table(rows)
    output.show(note for note in lock.notes if note.cause != "package-left-out")
